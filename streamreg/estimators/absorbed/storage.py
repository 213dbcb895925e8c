"""How a panel's rows are kept on disk.

They are written up to three times, and new pages of a file are slow to come by. So nothing is
stored that the fit can do without, and a file is given up as soon as its rows have moved on.
"""

from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from streamreg.kernels import panels
from streamreg.kernels.compiler import Array
from streamreg.passes.accumulators.base import Accumulator, State
from streamreg.passes.spool_file import SpoolFile
from streamreg.passes.spool_layout import Layout
from streamreg.terms.rows import NO_OFFSET, UNWEIGHTED, Rows

RUN_BYTES = 1 << 20  # Smaller chunks are joined before they are written.


class Stored(NamedTuple):
    """A matrix in a scratch file. The file goes when the last of its matrices does."""

    file: SpoolFile
    position: int
    shape: tuple[int, ...]
    dtype: str
    checksum: int

    @classmethod
    def of(cls, matrix: Array, file: SpoolFile) -> Self:
        matrix = np.ascontiguousarray(matrix)
        return cls(file, file.append(matrix), matrix.shape, matrix.dtype.str, file.checksum(matrix))

    @property
    def row_bytes(self) -> int:
        return self.shape[1] * np.dtype(self.dtype).itemsize

    def load(self) -> Array:
        content = self.file.mapped(self.position, self.shape[0] * self.row_bytes)
        return content.view(self.dtype).reshape(self.shape)


class Table(NamedTuple):
    """Rows as two matrices, which have a row for each column."""

    floats: Array  # The numbers, then any weights, then any offset.
    codes: Array  # Those of the terms, then those of the groups.

    @classmethod
    def of(cls, rows: Rows) -> Self:
        floats, extras = rows.numbers.matrix, [*filter(len, (rows.weights, rows.offset))]
        codes = np.vstack([rows.codes, *rows.group_codes], dtype=np.int32)
        return cls(np.vstack([floats, *extras]) if extras else floats, codes)

    def rows(self, layout: Layout) -> Rows:
        """They have no identities, as nothing is drawn from them at random any more."""
        floats, identity = self.floats, np.broadcast_to(np.uint64(0), self.codes.shape[1])
        weights = floats[layout.numbers] if layout.weights else UNWEIGHTED
        offset = floats[-1] if layout.offsets else NO_OFFSET
        return Rows.of(floats[: layout.numbers], self.codes, weights, identity, offset)

    def take(self, chosen: Array, order: Literal["C", "F"] = "C") -> Self:
        """In the order "F", each row's values lie together."""
        taken = type(self)(*(np.empty((len(own), len(chosen)), own.dtype, order) for own in self))
        for source, out in zip(self, taken, strict=True):
            panels.take(source, chosen, out)
        return taken

    def recoded(self, maps: Sequence[Array]) -> Self:
        codes = np.empty_like(self.codes)
        for new, old, mapping in zip(codes, self.codes, maps, strict=True):
            mapping.take(old, out=new, mode="clip")
        return self._replace(codes=codes)

    def stored(self, file: SpoolFile) -> "Run":
        return Run(Stored.of(self.floats, file), Stored.of(self.codes, file))


class Run(NamedTuple):
    """A table on disk."""

    floats: Stored
    codes: Stored

    def load(self) -> Table:
        return Table(self.floats.load(), self.codes.load())


class Stretch(NamedTuple):
    """Consecutive rows of a run."""

    run: Run
    start: int
    end: int

    @classmethod
    def whole(cls, run: Run) -> Self:
        return cls(run, 0, run.codes.shape[1])

    def load(self) -> Table:
        return Table(*(own[:, self.start : self.end] for own in self.run.load()))


def load_together(stretches: Sequence[Stretch]) -> Table:
    """They are copied one at a time, as each that is loaded takes two file descriptors."""
    if len(stretches) == 1:
        return Table(*map(np.ascontiguousarray, stretches[0].load()))
    ends = np.cumsum([stretch.end - stretch.start for stretch in stretches])
    table = Table(*(np.empty((own.shape[0], ends[-1]), own.dtype) for own in stretches[0].run))
    for stretch, end in zip(stretches, ends, strict=True):
        for whole, part in zip(table, stretch.load(), strict=True):
            whole[:, end - part.shape[1] : end] = part
    return table


class PanelSpool(Accumulator):
    """Keeps the rows in runs. `places` says which of the encoder's levels each row of codes has.

    The runs keep the codes that they were written with, and `maps` gives the final ones, if those
    differ. Sorting applies them, as it has to rewrite each row anyway.
    """

    def __init__(self, file: SpoolFile, places: Sequence[int]) -> None:
        self._file, self._places = file, places
        self._runs: list[Run] = []
        self._waiting: list[Table] = []
        self.layout = Layout()
        self.maps: list[Array] = []

    @property
    def runs(self) -> list[Run]:
        self._flush()
        return self._runs

    def __iter__(self) -> Iterator[Rows]:
        tables, maps = map(Run.load, self.runs), self.maps
        return ((table.recoded(maps) if maps else table).rows(self.layout) for table in tables)

    def update(self, rows: Rows) -> None:
        if len(rows):
            self.layout = Layout.of(rows)
            self._keep(Table.of(rows))

    def merge(self, other: Self) -> None:
        self._apply_maps()
        other._apply_maps()
        self.layout = max(self.layout, other.layout)  # A spool without rows has only zeros.
        if other._runs:
            self.runs.extend(other._runs)
        for table in other._waiting:
            self._keep(table)

    def recode(self, maps: Sequence[Array]) -> None:
        self._apply_maps()
        self.maps = [maps[place].astype(np.int32, copy=False) for place in self._places]

    def state(self) -> State:
        """A durable file is only referred to. Any other's content travels with the state."""
        self._apply_maps()
        runs = [[own[1:] if own.file.durable else own.load() for own in run] for run in self._runs]
        return {"layout": self.layout, "runs": runs, "waiting": self._waiting}

    def restore(self, state: State) -> None:
        def restored(saved: Any) -> Stored:
            if isinstance(saved, np.ndarray):
                return Stored.of(saved, self._file)
            own = Stored(self._file, *saved)
            self._file.verify(own.position, own.shape[0] * own.row_bytes, own.checksum)
            return own

        self.layout = Layout(*state["layout"])
        self._runs = [Run(*map(restored, run)) for run in state["runs"]]
        self._waiting = [Table(*table) for table in state["waiting"]]

    def _keep(self, table: Table) -> None:
        self._waiting.append(table)
        if sum(own.floats.nbytes + own.codes.nbytes for own in self._waiting) >= RUN_BYTES:
            self._flush()

    def _flush(self) -> None:
        if self._waiting:
            table, *others = waiting = self._waiting
            table = Table(*map(np.hstack, zip(*waiting, strict=True))) if others else table
            self._runs.append(table.stored(self._file))
            self._waiting = []

    def _apply_maps(self) -> None:
        """Before these rows join others, to which the maps do not apply."""
        if maps := self.maps:
            recoded = (run.load().recoded(maps).codes for run in self._runs)
            pairs = zip(self._runs, recoded, strict=True)
            self._runs = [Run(run.floats, Stored.of(codes, self._file)) for run, codes in pairs]
            self._waiting, self.maps = [table.recoded(maps) for table in self._waiting], []


class PanelSpools:
    """Starts each piece's spool, with a new file whenever the pieces are a quarter more.

    Sorting can then free the early files while it works, and reuse their pages.
    """

    def __init__(self, file: SpoolFile, places: Sequence[int]) -> None:
        self._file, self._places = file, places
        self._started, self._next_move = 0, 0.0

    def __call__(self) -> PanelSpool:
        self._started += 1
        if self._started > self._next_move and not self._file.durable:
            self._file, self._next_move = SpoolFile(), 1.25 * self._started
        return PanelSpool(self._file, self._places)
