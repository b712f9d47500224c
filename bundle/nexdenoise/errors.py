"""The one error that users are meant to read."""

import sys
from types import TracebackType


class Refusal(ValueError):
    """Input that we will not process. The message names the file, the cause and the remedy in one or two lines."""


def refusal_behind(error: BaseException | None) -> Refusal | None:
    """The refusal that is or caused this error, if any. MONAI wraps whatever a config's components raise."""
    while error is not None and not isinstance(error, Refusal):
        error = error.__cause__
    return error


def show_refusals_without_traceback() -> None:
    """If a refusal ends this process, print it as the command does. Other errors keep their traceback."""
    show_traceback = sys.excepthook

    def show(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        if refusal := refusal_behind(error):
            print(f"nexdenoise: {refusal}", file=sys.stderr)
        else:
            show_traceback(kind, error, traceback)

    sys.excepthook = show
