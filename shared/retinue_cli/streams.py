"""Makes the standard streams safe to use, however the process was started."""

import codecs
import io
import os
import sys

# What trees are drawn with, for a terminal whose encoding lacks it.
_IN_ASCII = str.maketrans("├└│─›○●◌✓✗·…", "|`|->o*o+x.~")


def prepare_streams() -> None:
    codecs.register_error("retinue", _in_ascii)
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        # Python sets a closed stream to None, and `print` would then put what is meant for stderr on stdout.
        stream = getattr(sys, name) or open(os.devnull, mode)  # noqa: PTH123, SIM115
        setattr(sys, name, stream)
        if mode == "w" and isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="retinue")


def _in_ascii(error: UnicodeError) -> tuple[bytes, int]:
    assert isinstance(error, UnicodeEncodeError)
    return error.object[error.start : error.end].translate(_IN_ASCII).encode("ascii", "backslashreplace"), error.end
