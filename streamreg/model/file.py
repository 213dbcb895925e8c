"""The model file: strict JSON, written atomically. Loading it runs no code."""

import math
from typing import Any

import msgspec
import numpy as np

from streamreg.errors import DataError, StreamregError
from streamreg.model.overwrite import OutputKind
from streamreg.model.record import Fit
from streamreg.storage import AnyPath, read_bytes, redact, write_bytes

FORMAT_VERSION = 1
MODEL = OutputKind.beginning("a model file", rb'\s*\{\s*"format_version":\s*\d+,\s*"target"')
_MAX_ENTRIES = 2 * 10_100**2  # The exact solver's largest matrix, in double-double.


def save(fit: Fit, path: AnyPath) -> None:
    """A line for each field, so that the results at the top can be read by eye."""
    document = {"format_version": FORMAT_VERSION} | msgspec.structs.asdict(fit)
    lines = (b"%s: %s" % (_encode(key), _encode(value)) for key, value in document.items())
    write_bytes(path, b"{\n" + b",\n".join(lines) + b"\n}\n")


def load(path: AnyPath) -> Fit:
    name, content = redact(path), read_bytes(path)
    try:
        version = msgspec.json.decode(content, type=_Header).format_version
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        raise DataError(f"{name} is not a streamreg model file, or it was cut short.") from None
    if version > FORMAT_VERSION:
        raise DataError(f"{name} has format version {version}: it needs a newer streamreg.")
    try:
        fit = msgspec.json.decode(content, type=Fit, dec_hook=lambda _, plain: _array(plain))
        fit = fit.replace(state=_with_arrays(fit.state), settings=fit.settings.stored())
        _check_shapes(fit)
    except (msgspec.DecodeError, StreamregError, LookupError, TypeError, ValueError) as error:
        raise DataError(f"The model file {name} is damaged: {error}") from None
    return fit


class _Header(msgspec.Struct):
    format_version: int


def _encode(value: Any) -> bytes:
    return msgspec.json.encode(value, enc_hook=_plain)


def _plain(value: Any) -> Any:
    """An array is its shape and its values; if most are zero, only the others and their places."""
    if isinstance(value, np.generic):
        return value.item()
    flat = value.ravel()
    at = np.flatnonzero(flat)
    if 2 * len(at) < len(flat):
        return {"array": value.shape, "at": at.tolist(), "values": flat[at].tolist()}
    return {"array": value.shape, "values": flat.tolist()}


def _array(plain: dict[str, Any]) -> Any:
    if math.prod(plain["array"]) > _MAX_ENTRIES:
        raise ValueError("an array is too large")
    flat = np.zeros(math.prod(plain["array"]))
    flat[np.array(plain["at"], int) if "at" in plain else ...] = np.array(plain["values"], float)
    return flat.reshape(plain["array"])


def _with_arrays(plain: Any) -> Any:
    if isinstance(plain, list):
        return [_with_arrays(entry) for entry in plain]
    if isinstance(plain, dict) and isinstance(plain.get("array"), list):
        return _array(plain)
    if isinstance(plain, dict):
        return {key: _with_arrays(entry) for key, entry in plain.items()}
    return plain


def _check_shapes(fit: Fit) -> None:
    """Kernels trust their arrays' sizes, so a file must earn that trust."""
    predictor, space = fit.predictor, fit.predictor.space
    design = space.design
    columns = (len(predictor.recipe.numbers) + 1,)
    shapes = [
        (predictor.beta.shape, (space.size,)),
        (predictor.shift.shape, columns),
        (predictor.shares.shape, (space.size - design.width,)),
        (len(predictor.levels), len(design.factors)),
        ([len(set(labels)) for labels in predictor.levels], space.sizes),
    ]
    if fit.inference and (spread := fit.inference.spread):
        shapes.append((spread.root.shape, (space.size, len(spread.signs))))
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
