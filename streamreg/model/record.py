"""Everything that a fit found."""

import hashlib
from functools import cached_property
from typing import Any, ClassVar, Self

import msgspec
import numpy as np

from streamreg.errors import DataError
from streamreg.families import Family, Figures, family_named
from streamreg.kernels.compiler import Array
from streamreg.model.effects import Effect, with_effects
from streamreg.model.group_fits import GroupFits
from streamreg.settings import Settings
from streamreg.terms.classes import space_for, terms_for
from streamreg.terms.design import Design
from streamreg.terms.levels import Levels
from streamreg.terms.names import Terms
from streamreg.terms.recipe import Recipe
from streamreg.terms.rows import Rows
from streamreg.terms.space import Space


class Predictor(msgspec.Struct, frozen=True, dict=True, eq=False):
    """h(x) in the shifted basis, where it loses no digits to cancellation.

    `terms.classes` has the layout of `beta` for a loss with a score for each class.
    """

    recipe: Recipe
    loss: Family
    levels: list[Levels]  # Of each of the design's factors and then of the grouping, sorted.
    shift: Array
    beta: Array
    shares: Array  # Each level's share of the training weight, block after block.
    by: GroupFits | None = None  # With `by`, these coefficients stand in for `beta`.
    effects: list[Effect] = []  # One for each entry of `absorb`.

    def __post_init__(self) -> None:
        """A file gives only the loss's name and parameter. The name says which family it is."""
        family = family_named(self.loss.name, self.loss.parameter)
        msgspec.structs.force_setattr(self, "loss", family)

    @cached_property
    def space(self) -> Space:
        design = Design(self.recipe)
        return space_for(self.loss, design, design.sizes(self.levels), self.shift)

    def score(self, rows: Rows, average_unseen: bool) -> Array:
        """With the offset and any absorbed effects, and NaN where a row cannot be scored."""
        score = rows.with_offset(self.times(rows, self.beta, average_unseen))
        return with_effects(score, self.effects, rows, average_unseen)

    def times(self, rows: Rows, beta: Array, average_unseen: bool) -> Array:
        if self.by:
            return self.by.times(rows, self.space)
        averaged = average_unseen and len(self.space.blocks)
        return self.space.times(rows, beta, self.average_effects(beta) if averaged else None)

    def average_effects(self, beta: Array) -> Array:
        """Each block's mean effect on the training rows, laid out as coefficients are."""
        design, sizes = self.space.design, self.space.sizes
        *starts, size = design.offsets(sizes)
        effects = beta.reshape(size, -1)[design.width :] * self.shares[:, None]
        padded = np.pad(effects, [(0, 1), (0, 0)])
        return np.add.reduceat(padded, np.subtract(starts, design.width)).ravel()


class Covariance(msgspec.Struct, frozen=True, eq=False):
    """The coefficients' covariance in the predictor's basis: root·diag(signs)·rootᵀ.

    Two-way clustering subtracts a matrix, which is why a sign can be negative.
    """

    root: Array
    signs: Array


class JointTest(msgspec.Struct, frozen=True):
    """A Wald test that `terms` coefficients are all zero. `f` is the statistic over `terms`."""

    f: float
    terms: int


class Inference(msgspec.Struct, frozen=True):
    method: str
    df: int | None  # Of the t distribution; None for the normal.
    overall: JointTest | None = None
    categories: dict[str, JointTest] = {}
    exact: bool = False  # The residuals are only rounding, so a test would mean nothing.
    splines: dict[str, JointTest] = {}


class Curve(msgspec.Struct, frozen=True):
    """The score along one column that has a curved effect, with the others at their averages."""

    column: str
    x: list[float]  # For bins, their edges, so there is one more than there are scores.
    scores: list[float]
    std_errors: list[float] = []
    label: str | None = None  # The class, in a multinomial fit.


class Descent(msgspec.Struct, frozen=True):
    costs: list[float]  # One for each epoch.
    trace: list[tuple[float, float]]  # Finer points: epochs so far, and the cost there.
    stopped: str  # "tol", "epochs" or "stalled".


class Path(msgspec.Struct, frozen=True):
    """Cross-validated mean squared errors, or another loss's mean costs, with standard errors."""

    alphas: list[float]
    errors: list[float]
    std_errors: list[float]


class History(msgspec.Struct, frozen=True):
    """A learner's error over time: its mean over each stretch of rows."""

    metric: str  # "rmse", "log_loss", or for another loss its mean "cost".
    rows: list[int]  # The row count at the end of each stretch.
    errors: list[float]


class Live(msgspec.Struct, frozen=True, kw_only=True):
    """How an online learner is doing."""

    records: int  # All that it was given, labels and bad ones included.
    recent: Figures  # As `Fit.metrics`, of the latest predictions.
    history: History
    drifts: list[int]  # The row counts at which its errors were found to have risen.
    held: int = 0  # Records that wait for their label.
    expired: int = 0  # Those that stopped waiting without one.
    unmatched: int = 0  # Labels that found no held record.
    repeated: int = 0  # Records that took the place of a held one with their id.


class AbsentState(msgspec.Struct, frozen=True):
    """Of a model that was loaded without its state."""

    digest: str | None
    why: str


class Fit(msgspec.Struct, frozen=True, kw_only=True, dict=True, eq=False):
    target: str
    rows: int
    rows_skipped: int
    passes: int = 0
    std_error: dict[str, float | None] | None = None
    converged: bool = True
    metrics: Figures
    holdout_metrics: Figures | None = None

    holdout_rows: int = 0
    missing: dict[str, int] = {}  # The skipped rows that lacked each column.
    statistics: Figures = {}
    alpha: float | None = None
    path: Path | None = None
    descent: Descent | None = None
    live: Live | None = None
    inference: Inference | None = None
    notes: list[str] = []

    settings: Settings
    values: Array  # The coefficient of each of `terms`, NaN if the term was dropped.
    sd: Array  # Of each of the recipe's numbers, then of the target.
    progressive: bool = False  # Its metrics are of predictions that came before learning.
    predictor: Predictor
    curves: list[Curve] = []
    # What could give a row away. Always "moments"; for an exact least-squares fit "gram", "tally"
    # and "ledger"; a "covariance" that those do not give again; and a learner's "online".
    state: dict[str, Any] = {}
    absent_state: AbsentState | None = None

    # The fields that can be shared, but are no part of the result.
    MACHINERY: ClassVar = ("values", "sd", "progressive", "predictor", "curves")

    @property
    def private_state(self) -> dict[str, Any]:
        if self.absent_state:
            raise DataError(
                f"This needs the model's state, but {self.absent_state.why}. That file is saved "
                "beside the model's, and must be copied or renamed with it."
            )
        return self.state

    @cached_property
    def terms(self) -> Terms:
        predictor = self.predictor
        terms = Terms(predictor.space.design, predictor.levels, self.settings)
        return terms_for(predictor.loss, terms)

    @cached_property
    def kept(self) -> Array:
        """The positions among `terms` of those that have a coefficient."""
        return np.flatnonzero(~np.isnan(self.values))

    @cached_property
    def places(self) -> Array:
        """Where each term of `coef` is in the predictor's basis."""
        return self.terms.places.take(self.kept)

    @cached_property
    def coef(self) -> dict[str, float]:
        """It names every term, so code that may meet millions works with `kept` instead."""
        names = self.terms.names_at(self.kept)
        return dict(zip(names, self.values[self.kept].tolist(), strict=True))

    @cached_property
    def dropped(self) -> list[str]:
        lacking = np.isnan(self.values) & (self.rows > 0 and not self.predictor.by)
        if self.predictor.recipe.hash_bits:  # A slot that nothing was hashed to is no term.
            lacking &= self.terms.places < self.terms.bags.start
        return self.terms.names_at(np.flatnonzero(lacking))

    @property
    def digest(self) -> str:
        """What tells this fit from another."""
        return hashlib.sha256((self.predictor.by or self).values.tobytes()).hexdigest()

    def replace(self, **changes: Any) -> Self:
        return msgspec.structs.replace(self, **changes)

    def noting(self, *notes: str) -> Self:
        return self.replace(notes=[*self.notes, *notes])

    def result(self, named: bool = True) -> dict[str, Any]:
        """What `--json` prints. Unless it is `named`, it does not list the terms."""
        fields = msgspec.structs.asdict(self) | {"settings": self.settings.record()}
        for name in (*self.MACHINERY, "state", "absent_state"):
            del fields[name]
        head = {name: fields.pop(name) for name in ("target", "rows", "rows_skipped", "passes")}
        terms = {"coef": self.coef, "dropped": self.dropped} if named else {}
        return head | terms | dict(msgspec.to_builtins(fields))
