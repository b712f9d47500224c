"""Write so that a kill, a full disk or a second run never leaves half a result under the result's name.

One run at a time writes to a path, by a lock file beside it that is there only while it is held.
"""

import errno
import glob
import logging
import os
import platform
import re
import secrets
import shutil
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path

import psutil

from nexdenoise.errors import Refusal

_NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP, errno.EOPNOTSUPP)  # as on some network drives
_LOCK_FILE_GONE = (errno.ENOENT, errno.ESTALE)  # its last holder removed it; NFS calls that a stale file handle
_HOST = f"{zlib.crc32(platform.node().encode()):08x}"
_DAY = 86400  # seconds


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Claim `path`, and yield a hidden name for a file or a folder, which takes its place on success."""
    with claimed(path), staged(Path(path)) as hidden:
        yield hidden


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """`atomic_path` for a caller that has claimed `path` already. The hidden name has the same suffixes."""
    remove_partial_files(path, _is_abandoned)
    new, old = _partial_path(path), _partial_path(path)
    try:
        yield new
        if new.is_dir() and path.is_dir():
            path.rename(old)  # a rename cannot replace a folder that has files in it
        new.replace(path)
    finally:
        if old.exists() and not path.exists():
            old.rename(path)
        _remove(new)
        _remove(old)


def _partial_path(path: Path) -> Path:
    return path.with_name(f".partial-{_HOST}.{os.getpid():08x}.{secrets.token_hex(4)}-{path.name}")


def remove_partial_files(path: Path, where: Callable[[Path], bool] = lambda _: True) -> None:
    """Remove the partial files that a killed process left while it was writing `path`. Claim it first."""
    for partial in path.parent.glob(f".partial-????????.????????.????????-{glob.escape(path.name)}"):
        with suppress(OSError):  # its writer may just have renamed it
            if where(partial):
                _remove(partial)


def _is_abandoned(partial: Path) -> bool:
    """Holding the lock does not prove it, since some network drives lock only within each machine."""
    host, pid, _ = partial.name.split("-")[1].split(".")
    has_ended = host == _HOST and (int(pid, 16) == os.getpid() or not psutil.pid_exists(int(pid, 16)))
    return has_ended or time.time() - partial.lstat().st_mtime > _DAY


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def claimed(*paths: Path, option: str = "folder") -> Iterator[None]:
    """Lock these paths, waiting for any other run or thread that holds one. `option` is named in a refusal.

    Claim at once all that is written together: the locks are taken in sorted order, so runs cannot deadlock. A second
    claim on a path waits for the first, even in the same thread. Another thread may end the block.
    """
    by_lock = {_key(path): path for path in map(Path, reversed(paths))}
    with ExitStack() as undo:
        for _, path in sorted(by_lock.items()):
            with writing_to(path, option):
                for folder in reversed(path.absolute().parents):
                    if not folder.exists():  # it is made for the lock, and stays only if something was put in it
                        undo.callback(_if_possible, folder.rmdir)
                _acquire(path, undo)
        yield


@contextmanager
def writing_to(path: Path, option: str = "--output") -> Iterator[None]:
    """Turn an OSError in the block into a refusal of `path`, which the command's `option` named."""
    try:
        yield
    except OSError as error:
        remedy = "Free some space or choose" if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) else "Choose"
        raise Refusal(f"{path}: cannot be written ({error.strerror or error}). {remedy} another {option}.") from error


def _stem(path: Path) -> str:
    """A result and its sidecar differ only in their extensions, and share one lock, so they change together."""
    return re.sub(r"(\.[a-z]+)+$", "", path.name.casefold())


def _key(path: Path) -> str:
    return str(Path(os.path.realpath(path.parent), _stem(path))).casefold()  # some file systems ignore case


def _acquire(path: Path, undo: ExitStack) -> None:
    from filelock import BaseFileLock, FileLock, SoftFileLock, Timeout

    file, waits, failures = path.absolute().with_name(f".lock-{_stem(path)}"), count(), count()
    # The fallback of filelock itself covers only ENOSYS.
    lock: BaseFileLock = FileLock(file, thread_local=False, fallback_to_soft=False)
    while not lock.is_locked:
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            lock.acquire(timeout=10)
        except Timeout:
            if next(waits) == 0:
                message = "%s: waiting for another run that is writing it. If there is none, delete %s."
                logging.getLogger(__name__).warning(message, path, lock.lock_file)
        except OSError as error:
            if error.errno in _NO_FLOCK and not isinstance(lock, SoftFileLock):
                _if_possible(file.unlink)
                lock = SoftFileLock(file.with_name(f".held-{_stem(path)}"), thread_local=False)
            elif error.errno not in _LOCK_FILE_GONE or next(failures) == 100:
                raise
    undo.callback(lock.release)
    undo.callback(_if_possible, file.unlink)  # before the release, so that a waiting run locks a new file


def _if_possible(remove: Callable[[], None]) -> None:
    with suppress(OSError):
        remove()
