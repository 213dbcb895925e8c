"""A saved model: strict JSON that can be shared, and beside it a private file of its state.

The JSON names the state by its digest. A save writes the state under a pending name, then the
JSON, and then renames the state, so the JSON finds its state whenever a crash comes.
Loading either file runs no code.
"""

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import msgspec
import pyarrow as pa

from streamreg import storage
from streamreg.errors import DataError, StorageError, StreamregError, UsageError
from streamreg.model import format1, overwrite
from streamreg.model.arrays import from_plain, to_plain
from streamreg.model.overwrite import OutputKind
from streamreg.model.record import AbsentState, Fit
from streamreg.passes.transfer import from_bytes, to_bytes
from streamreg.storage import AnyPath, read_bytes, redact

FORMAT_VERSION = 2
MOST_NAMED = 100_000  # A file with more terms than this does not list them by name.

_OPENING = b"streamreg state\n"
_MODEL = OutputKind.beginning("a model file", rb'\s*\{\s*"format_version":\s*\d+,\s*"target"')
_STATE = OutputKind.beginning("a model's state", re.escape(_OPENING))


class _Header(msgspec.Struct):
    format_version: int
    state_digest: str | None = None


def check_output(path: AnyPath) -> None:
    """Refuse, before the work, a place where a model could not be saved, or would lose a file."""
    storage.check_writable(path)
    check_replaceable(path)


def check_replaceable(path: AnyPath) -> None:
    overwrite.check_replaceable(path, _MODEL)
    if storage.is_stream(path):
        return
    overwrite.check_replaceable(state := _state_path(path), _STATE)
    stem = storage.renamed(state, ".state", "")
    names = stem, storage.renamed(stem, "", ".json")
    other = names[names[0] == storage.renamed(path, "", "")]
    if overwrite.has_content(other) and _MODEL.matches(other):
        raise UsageError(
            f"{redact(path)} would share {redact(state)} with {redact(other)}. "
            "Choose another output.",
            "output",
        )


def save(fit: Fit, path: AnyPath) -> None:
    """It replaces only a model's files, or empty ones."""
    check_replaceable(path)
    if fit.absent_state or storage.is_stream(path):
        digest = fit.absent_state.digest if fit.absent_state else None
        storage.write_bytes(path, _document(fit, digest))
        return
    sink = pa.BufferOutputStream()
    sink.write(_OPENING)
    with pa.CompressedOutputStream(sink, "zstd") as compressing:
        compressing.write(to_bytes(fit.state))
    state, pending = sink.getvalue(), _state_path(path, pending=True)
    if storage.exists(pending):  # A save was cut short, perhaps after it had written the JSON.
        with suppress(DataError):
            if _digest(read_bytes(pending)) == _header(read_bytes(path), path).state_digest:
                storage.move(pending, _state_path(path))
    storage.write_bytes(pending, state, private=True)
    try:
        storage.write_bytes(path, _document(fit, _digest(state)))
    except StorageError:
        storage.remove(pending)
        raise
    storage.move(pending, _state_path(path))


def remove(path: str) -> None:
    """A run's model, its state, and its folder if that leaves it empty."""
    for file in (_state_path(path, pending=True), _state_path(path), path):
        storage.remove(file)
    if not storage.is_remote(path):
        with suppress(OSError):
            os.rmdir(storage.folder_of(path))


def load(path: AnyPath, with_state: bool = True) -> Fit:
    """If its state is not wanted or cannot be read, the fit says so when that is needed."""
    content = read_bytes(path)
    header = _header(content, path)
    with _damage_reported(path):
        if header.format_version == 1:
            fit = format1.decode(content)
        else:
            fit = msgspec.json.decode(content, type=Fit, dec_hook=from_plain)
        fit = fit.replace(settings=fit.settings.stored())
    if header.format_version > 1:
        state = _find_state(path, header.state_digest) if with_state else "was not loaded"
        if isinstance(state, bytes):
            packed = pa.BufferReader(memoryview(state)[len(_OPENING) :])
            with _damage_reported(path):
                fit = fit.replace(state=from_bytes(pa.CompressedInputStream(packed, "zstd").read()))
        elif with_state and not storage.is_stream(path) and read_bytes(path) != content:
            return load(path)  # It was saved again between our two reads.
        else:
            about = f"{redact(_state_path(path))} {state}"
            fit = fit.replace(absent_state=AbsentState(header.state_digest, about))
    with _damage_reported(path):
        _check_shapes(fit)
    return fit


def _state_path(path: AnyPath, pending: bool = False) -> str:
    return storage.renamed(path, ".json", ".state.new" if pending else ".state")


def _find_state(path: AnyPath, digest: str | None) -> bytes | str:
    """The state that has this digest, or else what is wrong with the state's file."""
    for pending in (True, False):  # In this order, as a save may be renaming one to the other.
        try:
            if _digest(content := read_bytes(_state_path(path, pending))) == digest:
                return content
            fault = "is damaged, or belongs to another model"
        except DataError:
            fault = "is missing"
        except StorageError:
            fault = "cannot be read; by default only its owner may"
    return fault


def _digest(state: bytes) -> str:
    return hashlib.sha256(state).hexdigest()


def _document(fit: Fit, digest: str | None) -> bytes:
    """A line for each field, so that the results at the top can be read by eye."""
    fields = {"format_version": FORMAT_VERSION} | fit.result(named=len(fit.values) <= MOST_NAMED)
    fields |= {name: getattr(fit, name) for name in Fit.MACHINERY} | {"state_digest": digest}
    encode = msgspec.json.Encoder(enc_hook=to_plain).encode
    lines = ((b",\n", encode(name), b": ", encode(value)) for name, value in fields.items())
    _, *parts = (part for line in lines for part in line)
    return b"".join([b"{\n", *parts, b"\n}\n"])  # One copy, as a stream's answers wait for each.


def _header(content: bytes, path: AnyPath) -> _Header:
    name = redact(path)
    try:
        header = msgspec.json.decode(content, type=_Header)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        if content.startswith(_OPENING):
            raise DataError(f"{name} is a model's state. Give the JSON file beside it.") from None
        raise DataError(f"{name} is not a streamreg model file, or it was cut short.") from None
    if (version := header.format_version) > FORMAT_VERSION:
        raise DataError(f"{name} has format version {version}: it needs a newer streamreg.")
    return header


@contextmanager
def _damage_reported(path: AnyPath) -> Iterator[None]:
    try:
        yield
    except (
        *(msgspec.DecodeError, StreamregError, pa.ArrowException),
        *(AttributeError, LookupError, OSError, TypeError, ValueError),
    ) as error:
        raise DataError(f"The model file {redact(path)} is damaged: {error}") from None


def _check_shapes(fit: Fit) -> None:
    """Kernels trust their arrays' sizes, so a file must earn that trust."""
    predictor, space = fit.predictor, fit.predictor.space
    design = space.design
    columns = (len(predictor.recipe.numbers) + 1,)
    shapes = [
        (len(space.sizes), len(design.factors)),
        (predictor.beta.shape, (space.size,)),
        (predictor.shift.shape, columns),
        (predictor.shares.shape, (design.offsets(space.sizes)[-1] - design.width,)),
        (fit.sd.shape, columns),
        (fit.values.shape, fit.terms.places.shape),
    ]
    if by := predictor.by:
        shapes += by.shapes(len(predictor.levels[-1]), space.size, len(fit.values))
    if predictor.recipe.absorb:
        held = [(effect.values.shape, effect.rows.shape) for effect in predictor.effects]
        sizes = [len(predictor.levels[place]) for place in predictor.recipe.grouping.places]
        shapes.append((held, [((size,), (size,)) for size in sizes]))
    if covariance := fit.state.get("covariance"):
        shapes.append((covariance["root"].shape, (space.size, len(covariance["signs"]))))
    if gram := fit.state.get("gram"):
        sizes = [space.sizes[block.factor] for block in design.blocks]
        shapes += [
            (gram["shift"].shape, columns),
            (gram["dense"].shape, (2, design.width, design.width)),
            ([sums.shape for sums in gram["sums"]], [(2, size, design.width) for size in sizes]),
            ([c.shape for c in gram["cross"]], [(2, sizes[a], sizes[b]) for a, b in design.pairs]),
        ]
    if any(found != wanted for found, wanted in shapes):
        raise ValueError("its arrays do not match its terms")
