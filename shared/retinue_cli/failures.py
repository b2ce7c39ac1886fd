"""How a command ends when it does not succeed."""

EXIT_REFUSED = 1  # A refusal or a failed run. Wrong usage is 2.


class Signalled(Exception):
    """A signal stopped the command, which has wound down."""

    def __init__(self, number: int) -> None:
        super().__init__(number)
        self.exit_code = 128 + number
