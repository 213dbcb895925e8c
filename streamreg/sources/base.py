"""What every source offers: named columns, and pieces that yield chunks."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from types import TracebackType
from typing import Any, NamedTuple, Protocol, Self, TypeAlias

import pyarrow as pa
from numpy.typing import NDArray

from streamreg.errors import DataError, suggestion

Column: TypeAlias = "pa.Array | NDArray[Any]"

# A checkpoint counts pieces. Raise this whenever any source comes to cut them elsewhere.
LAYOUT = 5


class Kind(StrEnum):
    """What a column holds, and so what a chunk must deliver when that kind is asked for."""

    NUMBER = "number"  # Any Arrow number, decimal, duration or time; or a 1-D numpy array.
    SINGLE = "single"  # A NUMBER stored in 32 bits or fewer, and rounded accordingly.
    BOOLEAN = "boolean"  # Arrow booleans, or a NUMBER where the data holds that.
    DATE = "date"  # Arrow dates or timestamps.
    TEXT = "text"  # Arrow strings or a dictionary; any scalar type where the data holds that.
    # An Arrow large list: of keys, each of which counts one, or of structs of a key and a float64
    # value. Keys are of a type that TEXT allows, and may repeat. A null list is an empty one.
    BAG = "bag"
    CODE = "code"  # Only asked for: numbers that serve as labels, as numbers or as plain text.
    RAW = "raw"  # Only asked for: the column as it is stored, to be copied to an output.
    OTHER = "other"  # Never asked for: structs, lists of numbers and the like.


@dataclass(frozen=True)
class Reading:
    """What one pass wants from a source."""

    columns: tuple[tuple[str, Kind], ...]  # A name may come twice, with different kinds.
    chunk_rows: int | None = None
    keep_empty: bool = False  # Whether a text file's row of empty cells counts as a row.
    copied: bool = False  # Whether the rows will be copied, so that chunks should be smaller.
    lean: bool = False  # Whether to spend time to hold less, even if `memory` has room.
    memory: int = 2**28  # The most bytes to hold for one piece. Pieces may depend on it.
    parallel: bool = True  # Whether the source may decode on threads of its own.
    distributed: bool = False  # Whether other machines will read the pieces.
    lenient: bool = False  # Whether a cell that does not fit its kind is missing, or an error.


class OddCells(NamedTuple):
    """Cells of one column that do not fit its kind."""

    column: str
    cells: int
    reason: str  # The error that the first of them gives in a reading that is not lenient.


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows of one file. A row's identity is `file` and its number in that file."""

    columns: Mapping[tuple[str, Kind], Column]  # Keyed as in `Reading.columns`.
    rows: int
    file: int
    first_row: int
    place: Callable[[int], str]  # A row of this chunk, for a message: "trips.csv, line 17".
    notes: tuple[str, ...] = ()  # For the user. Each is shown once, however many chunks have it.
    odd: Sequence[OddCells] = ()  # What a lenient reading has taken for missing.


class Piece(Protocol):
    """A part of a source that can be read by itself, on any thread or machine."""

    def chunks(self) -> Iterator[Chunk]: ...


class Source(ABC):
    """Data that can be read any number of times. Closing it removes its temporary files."""

    @property
    @abstractmethod
    def name(self) -> str:
        """What messages call it."""

    @property
    @abstractmethod
    def columns(self) -> list[str]: ...

    @property
    @abstractmethod
    def estimated_rows(self) -> int: ...

    @abstractmethod
    def kind(self, column: str) -> Kind: ...

    def first_level(self, column: str) -> str | None:
        """The label of an ordered categorical's first level, which is its default reference."""
        return None

    def padded_number(self, column: str) -> str | None:
        """One of the first cells that is written with a leading zero, as in a postal code."""
        return None

    @abstractmethod
    def pieces(self, reading: Reading) -> Iterator[Piece]:
        """The pieces in row order: the same ones each time, whatever the number of threads."""

    @abstractmethod
    def fingerprint(self) -> str:
        """A digest that differs if the data has changed. It holds no credentials."""

    @property
    def paths(self) -> list[str]:
        """The user's files behind it, which must not change during a command."""
        return []

    @property
    def parsed(self) -> bool:
        """Whether reading means parsing text, which is worth doing only once."""
        return False

    def close(self) -> None:  # noqa: B027 (most sources hold nothing)
        pass

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.close()


def find_column(name: str, columns: Iterable[str]) -> str | None:
    """The column that `name` means: itself, or the only one that differs in case or spaces."""
    columns = list(columns)
    if name in columns:
        return name
    alike = [column for column in columns if column.strip().casefold() == name.strip().casefold()]
    return alike[0] if len(alike) == 1 else None


def is_named_like_id(column: str) -> bool:
    """Such as user_id, adId or key."""
    return re.search(r"(?i:(^|[\W_])(id|key|uuid))$|[a-z]I[Dd]$", column) is not None


def require_column(name: str, columns: Iterable[str], owner: str) -> str:
    columns = list(columns)
    found = find_column(name, columns)
    if found is None:
        shown = ", ".join(map(repr, columns[:12])) + (", …" if len(columns) > 12 else "")
        hint = suggestion(name, columns) or f" It has {shown}."
        raise DataError(f"{owner} has no column {name!r}.{hint}")
    return found
