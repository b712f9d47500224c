"""Call C libraries in a helper process.

On a damaged file, some abort, and others print a warning and return wrong voxels. In a process of their own, a crash
ends only that call, and anything on standard error is known to be theirs.
"""

import atexit
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

Value = TypeVar("Value")

# By process, since a fork must not share its parent's.
_helpers: dict[int, Any] = {}
_turns: dict[int, threading.Lock] = {}


def call_in_helper(function: Callable[..., Value], *arguments: Any) -> Value:
    """What the function returns or raises; RuntimeError if it prints to standard error or crashes."""
    with _turns.setdefault(os.getpid(), threading.Lock()):
        helper = _helper()
        try:
            pickle.dump((Path.cwd(), function, arguments), helper.stdin, pickle.HIGHEST_PROTOCOL)
            helper.stdin.flush()
            value, error = pickle.load(helper.stdout)
        except (EOFError, BrokenPipeError):
            was_killed = os.name == "posix" and helper.wait() == -signal.SIGKILL
            raise (MemoryError if was_killed else RuntimeError)("the library ended its process") from None
        except BaseException:
            _stop()  # or the next call would get this one's answer
            raise
    if error:
        raise error
    return value


def _helper() -> Any:
    if os.getpid() not in _helpers or _helpers[os.getpid()].poll() is not None:
        _stop()
        search_path = [str(Path(__file__).parents[3]), *map(str, sys.path)]
        script = f"import sys; sys.path = {search_path!r}; import {__name__} as native; native.serve()"
        pipe = subprocess.PIPE
        command = [sys.executable, "-W", "ignore", "-c", script]  # ITK crashes on a warning raised as an error
        _helpers[os.getpid()] = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)
    return _helpers[os.getpid()]


@atexit.register
def _stop() -> None:
    if helper := _helpers.pop(os.getpid(), None):
        with suppress(BrokenPipeError), helper:
            helper.kill()


def serve() -> None:
    """The helper's main loop, which ends when its standard input closes."""
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    sys.stderr = sys.stdout  # Python's own messages are discarded
    while True:
        pickle.dump(_answer(*pickle.load(sys.stdin.buffer)), answers, pickle.HIGHEST_PROTOCOL)
        answers.flush()


def _answer(folder: Path, function: Callable[..., Any], arguments: tuple[Any, ...]) -> tuple[Any, Exception | None]:
    try:
        os.chdir(folder)
        with tempfile.TemporaryFile() as complaints:
            os.dup2(complaints.fileno(), 2)
            value = function(*arguments)
            return (None, RuntimeError("the library printed a warning")) if complaints.tell() else (value, None)
    except Exception as error:
        return None, error
