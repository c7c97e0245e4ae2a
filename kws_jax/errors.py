"""The exceptions that the commands turn into a line of text and a non-zero exit."""


class UserError(ValueError):
    """A problem that the user can fix. The message names the cause in one line."""


class Stopped(KeyboardInterrupt):
    """A signal ended the run, after a checkpoint had been saved."""

    def __init__(self, signal: int, step: int) -> None:
        super().__init__(f"Stopped, with step {step} saved.")
        self.signal = signal
