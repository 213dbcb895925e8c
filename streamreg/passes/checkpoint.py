"""Saving passes, so that an interrupted command can resume.

A plan is deterministic, so resuming is running it again from the start: finished passes come
from their files, and the interrupted one goes on from the last piece that was saved.
"""

import re
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TypeVar

import msgspec

from streamreg.errors import DataError, StorageError, UsageError
from streamreg.passes.accumulators.base import Accumulator
from streamreg.passes.spool_file import SpoolFile
from streamreg.passes.transfer import pack, unpack
from streamreg.passes.workers import Job
from streamreg.sources.base import LAYOUT
from streamreg.storage import atomic_output, is_remote, local_path, storage_errors

Saved = TypeVar("Saved")

FORMAT_VERSION = 1
SAVE_SECONDS = 2.0
_MOST_WAITING = 4
_OURS = re.compile(r"\.?streamreg-(checkpoint\.json|pass-\d+|spool|lock)(\.\w+\.tmp)?")


class Manifest(msgspec.Struct):
    format_version: int
    settings: str
    data: str


class SavedPass(msgspec.Struct):
    pieces: int
    finished: bool
    totals: list[bytes]
    layout: int = 1


class Checkpoint:
    def __init__(self, folder: str, settings: str, data: str, cleanup: ExitStack) -> None:
        """`settings` and `data` are digests of what the passes depend on."""
        from filelock import FileLock, Timeout

        if is_remote(folder):
            raise UsageError("checkpoint must be a local or mounted folder.", "checkpoint")
        self._folder = Path(local_path(folder))
        with storage_errors(f"use {folder} as a checkpoint folder"):
            self._folder.mkdir(parents=True, exist_ok=True)
            try:
                cleanup.enter_context(FileLock(self._folder / "streamreg-lock", timeout=0))
            except Timeout:
                raise StorageError(f"Another process is using the checkpoint {folder}.") from None
            self._claim(Manifest(FORMAT_VERSION, settings, data))
        self.spool = SpoolFile(str(self._folder / "streamreg-spool"))
        # Waiting for the disk happens beside the pass, in the order of the saves.
        self._writer = cleanup.enter_context(ThreadPoolExecutor(1))
        self._writes: deque[Future[None]] = deque()
        self._number = 0
        self._due = time.monotonic() + SAVE_SECONDS

    def _claim(self, own: Manifest) -> None:
        path = self._folder / "streamreg-checkpoint.json"
        if not path.exists() or not any(self._folder.glob("streamreg-pass-*")):
            self._clear(keep="streamreg-lock")
            with atomic_output(path) as file:
                file.write(msgspec.json.encode(own))
            return
        found = self._decode(msgspec.json.decode, path, Manifest)
        differences = {
            "format_version": "a newer streamreg",
            "settings": "other settings",
            "data": "other data",
        }
        for field, what in differences.items():
            if getattr(found, field) != getattr(own, field):
                raise DataError(
                    f"The checkpoint {self._folder} was made with {what}. "
                    "Delete it to start afresh, or name another."
                )

    def begin_pass(self, jobs: Sequence[Job]) -> tuple[list[Accumulator], int, bool]:
        """The totals so far, how many pieces they hold, and whether that is all of them."""
        self._number += 1
        if self._path.exists():
            saved = self._decode(msgspec.msgpack.decode, self._path, SavedPass)
            if saved.finished or saved.layout == LAYOUT:  # Or it counted other pieces.
                return list(map(unpack, jobs, saved.totals)), saved.pieces, saved.finished
        return [job.start() for job in jobs], 0, False

    def save(
        self, jobs: Sequence[Job], totals: Sequence[Accumulator], pieces: int, finished: bool
    ) -> None:
        while self._writes and (self._writes[0].done() or len(self._writes) > _MOST_WAITING):
            self._writes.popleft().result()
        began = time.monotonic()
        if finished or (began >= self._due and not self._writes):
            saved = SavedPass(pieces, finished, list(map(pack, jobs, totals)), LAYOUT)
            self._writes.append(self._writer.submit(self._write, self._path, saved))
            # A large state is saved less often, so that saving stays under a fiftieth of the time.
            self._due = began + min(60.0, max(SAVE_SECONDS, 50 * (time.monotonic() - began)))

    def _write(self, path: Path, saved: SavedPass) -> None:
        self.spool.sync()  # The totals may refer to it.
        with atomic_output(path) as file:
            file.write(msgspec.msgpack.encode(saved))

    def remove(self) -> None:
        self._writer.shutdown(cancel_futures=True)
        (self._folder / "streamreg-checkpoint.json").unlink(missing_ok=True)
        self._clear()
        with suppress(OSError):  # It holds the user's own files too.
            self._folder.rmdir()

    @property
    def _path(self) -> Path:
        return self._folder / f"streamreg-pass-{self._number}"

    def _clear(self, keep: str = "") -> None:
        for path in self._folder.iterdir():
            if _OURS.fullmatch(path.name) and path.name != keep:
                path.unlink()

    def _decode(self, decode: Callable[..., Saved], path: Path, kind: type[Saved]) -> Saved:
        try:
            return decode(path.read_bytes(), type=kind)
        except msgspec.DecodeError:
            raise DataError(f"The checkpoint {self._folder} is damaged. Delete it.") from None
