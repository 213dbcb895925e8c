"""Temporary files and folders that do not outlast their process for long, even if it is killed.

Each has a lock file beside it. The system releases a lock when its process ends, however it does,
so a later process can tell what was abandoned from what is in use.
"""

import os
import platform
import re
import secrets
import shutil
import time
import weakref
from contextlib import suppress
from functools import partial
from tempfile import gettempdir
from typing import IO, TYPE_CHECKING, Self
from zlib import crc32

if TYPE_CHECKING:
    from filelock import BaseFileLock

# The names are hidden, so that reading the folder meanwhile does not take them for data.
_LOCK_NAME = re.compile(r"\.streamreg-(?P<host>[0-9a-f]{8})-[0-9a-f]{16}\.tmp\.lock")
_HOST = f"{crc32(platform.node().encode()):08x}"
# A shared folder may not show another host's locks, so its files must also be this old.
_OTHER_HOST_SECONDS = 24 * 3600

_in_use: dict[str, str] = {}  # This process's scratch names, with their folders.


class Scratch:
    """A new `name` in a folder, by default the system's temporary one.

    Whatever is made under that name is removed when this is closed or dropped.
    """

    def __init__(self, folder: str | None = None) -> None:
        folder = os.path.abspath(folder or gettempdir())
        if folder not in _in_use.copy().values():  # Once is enough for a run of downloads.
            remove_abandoned(folder)
        self.name = os.path.join(folder, f".streamreg-{_HOST}-{secrets.token_hex(8)}.tmp")
        _in_use[self.name] = folder
        lock = _lock_of(self.name)
        self.close = weakref.finalize(self, _remove_own, self.name, lock, os.getpid())
        with suppress(OSError, NotImplementedError):  # Some file systems have no locks.
            lock.acquire()

    def create_file(self, mode: int = 0o600) -> IO[bytes]:
        return open(self.name, "xb", opener=partial(os.open, mode=mode))

    def create_folder(self) -> None:
        os.mkdir(self.name, 0o700)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


def remove_abandoned(folder: str | None = None) -> None:
    """Remove what killed processes have left in a folder, by default the temporary one."""
    with suppress(OSError), os.scandir(folder or gettempdir()) as entries:
        for entry in entries:
            if match := _LOCK_NAME.fullmatch(entry.name):
                with suppress(OSError, NotImplementedError):  # It is in use, or another user's.
                    age = time.time() - entry.stat().st_mtime
                    if match["host"] == _HOST or age > _OTHER_HOST_SECONDS:
                        lock = _lock_of(name := entry.path.removesuffix(".lock"))
                        lock.acquire(blocking=False)
                        _remove(name, lock)


def _lock_of(name: str) -> "BaseFileLock":
    from filelock import FileLock  # Slow to import, and many commands do without it.

    return FileLock(f"{name}.lock", thread_local=False)


def _remove_own(name: str, lock: "BaseFileLock", owner: int) -> None:
    if os.getpid() == owner:  # A forked child must leave its parent's files.
        del _in_use[name]
        with suppress(OSError):
            _remove(name, lock)


def _remove(name: str, lock: "BaseFileLock") -> None:
    """If this fails the lock file stays, so that a later process tries again."""
    try:
        if os.path.isdir(name):
            shutil.rmtree(name)
        elif os.path.lexists(name):
            os.remove(name)
    finally:
        lock.release()
    os.remove(f"{name}.lock")
