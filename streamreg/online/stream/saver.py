"""Saving a stream's model on a thread of its own, so that no answer waits for the disk."""

import logging
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import count
from typing import Self

from streamreg import storage
from streamreg.errors import StorageError
from streamreg.kernels.compiler import Array
from streamreg.model import file
from streamreg.model.overwrite import owning
from streamreg.model.record import Fit
from streamreg.online.live import LiveModel
from streamreg.online.saving.snapshot import snapshot

_SAVE_SECONDS = 2.0
_SAVING_SHARE = 0.2  # Of the time, at most: a large model is saved less often.
# An answer gives up the interpreter's lock dozens of times, and by default may wait 5 ms for each.
_SWITCH_SECONDS = 0.0002
_SLOW_SECONDS, _PAUSE_SECONDS = 0.003, 0.015

_log = logging.getLogger("streamreg")


class Saver:
    """Its thread owns the model's file, which no other thread or process may then save to."""

    def __init__(self, path: str, thread: ThreadPoolExecutor) -> None:
        self._path, self._thread = path, thread
        self._spare: Future[list[Array]] | None = None  # Memory for the next snapshot.
        self._saving: Future[None] | None = None
        self._due = time.monotonic() + _SAVE_SECONDS
        self.unsaved = not storage.exists(path)

    @classmethod
    @contextmanager
    def owning(cls, path: str) -> Iterator[Self]:
        with ExitStack() as undo:
            thread, ownership = undo.enter_context(ThreadPoolExecutor(1)), ExitStack()
            thread.submit(ownership.enter_context, owning(path)).result()
            undo.callback(thread.submit, ownership.close)
            undo.callback(sys.setswitchinterval, sys.getswitchinterval())
            sys.setswitchinterval(_SWITCH_SECONDS)
            yield cls(path, thread)

    def prepare(self) -> None:
        """Refuse a place that cannot be saved to, and keep a batch model that is there."""
        self._thread.submit(file.check_output, self._path).result()
        if storage.exists(self._path):
            _keep_batch_model(self._path)

    def save_if_due(self, live: LiveModel) -> None:
        """Take the next step of a save, without waiting: make room, or else take a snapshot."""
        if self._saving and self._saving.done():
            self._finish()
        if not self.unsaved or self._saving or time.monotonic() < self._due:
            return
        if self._spare is None:
            self._spare = self._thread.submit(live.learner.spare_tables if live.learner else list)
        elif self._spare.done():
            fit, self._spare = snapshot(live, spare=self._spare.result()), None
            self._saving, self.unsaved = self._thread.submit(self._save_in_background, fit), False

    def save(self, live: LiveModel) -> None:
        """Return once all has been saved."""
        self._finish()
        self._spare = None
        if self.unsaved:
            self._thread.submit(file.save, snapshot(live)(), self._path).result()
            self.unsaved = False

    def _finish(self) -> None:
        saving, self._saving = self._saving, None
        try:
            if saving:
                saving.result()
        except StorageError as error:  # A full disk may empty; the model is safe in memory.
            _log.warning("%s Trying again soon.", error)
            self.unsaved = True

    def _save_in_background(self, fit: Callable[[], Fit]) -> None:
        start = time.monotonic()
        try:
            with _pausing():
                file.save(fit(), self._path)
        finally:
            self._due = start + max(_SAVE_SECONDS, (time.monotonic() - start) / _SAVING_SHARE)


@contextmanager
def _pausing() -> Iterator[None]:
    """Within the block, this thread pauses after each slow call.

    Some calls into libraries keep the interpreter's lock until they end. An answer would otherwise
    wait for a whole series of them, as the next begins whenever the answer lets go of the lock.
    """
    last = time.thread_time()

    def on_call_or_return(*ignored: object) -> None:
        nonlocal last
        if time.thread_time() - last > _SLOW_SECONDS:
            time.sleep(_PAUSE_SECONDS)
        last = time.thread_time()

    sys.setprofile(on_call_or_return)
    try:
        yield
    finally:
        sys.setprofile(None)


def _keep_batch_model(path: str) -> None:
    """A learner's saves would replace its penalty and standard errors, so copy it first."""
    fit = file.load(path)
    if "online" in fit.state:
        return
    for number in count(1):
        stem = storage.renamed(path, ".json", ".batch" if number == 1 else f".batch-{number}")
        kept = f"{stem}.json"
        if not any(map(storage.exists, (stem, kept, f"{stem}.state"))):
            break
        if storage.exists(kept) and storage.read_bytes(kept) == storage.read_bytes(path):
            break
    file.save(fit, kept)
    with storage.storage_errors(f"write {kept}"):
        shutil.copymode(storage.local_path(path), kept)
    _log.info("The batch model is kept as %s, as the stream saves over %s.", kept, path)
