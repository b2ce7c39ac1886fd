"""A person at a real pseudo-terminal."""

import fcntl
import os
import pty
import termios


class Terminal:
    """`launch` takes Popen's options. The terminal is stdin and stderr, and with `shows_stdout` stdout too."""

    def __init__(self, launch, shows_stdout=False):
        self._ours, theirs = pty.openpty()
        self.process = launch(
            stdin=theirs,
            stderr=theirs,
            **({"stdout": theirs} if shows_stdout else {}),
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        os.close(theirs)
        self._unread = b""

    def expect(self, text):
        """Gives what came before it."""
        while text.encode() not in self._unread:
            try:
                self._unread += os.read(self._ours, 65536)
            except OSError:
                raise AssertionError(f"It ended before {text!r}, after {self._unread!r}") from None
        before, _, self._unread = self._unread.partition(text.encode())
        return before.decode()

    def press(self, keys):
        os.write(self._ours, keys.encode())

    def reply(self, prompt, line):
        before = self.expect(prompt)
        self.press(f"{line}\n")
        return before

    def close(self):
        os.close(self._ours)
