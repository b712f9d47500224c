"""The one error that users are meant to read."""


class Refusal(ValueError):
    """Input that we will not process. The message names the file, the cause and the remedy in one or two lines."""
