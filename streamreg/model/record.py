"""Everything that a fit found."""

from functools import cached_property
from typing import Any, Self

import msgspec
import numpy as np

from streamreg.families import Family, Figures, family_named
from streamreg.kernels.compiler import Array
from streamreg.settings import Settings
from streamreg.terms.design import Design
from streamreg.terms.names import Terms
from streamreg.terms.recipe import Recipe
from streamreg.terms.rows import Rows
from streamreg.terms.space import Space


class Predictor(msgspec.Struct, frozen=True, dict=True, eq=False):
    """h(x) in the shifted basis, where it loses no digits to cancellation."""

    recipe: Recipe
    loss: Family
    levels: list[list[str]]  # Of each of the design's factors, sorted.
    shift: Array
    beta: Array
    shares: Array  # Each level's share of the training weight, block after block.

    def __post_init__(self) -> None:
        """A file gives only the loss's name and parameter. The name says which family it is."""
        family = family_named(self.loss.name, self.loss.parameter)
        msgspec.structs.force_setattr(self, "loss", family)

    @cached_property
    def space(self) -> Space:
        return Space(Design(self.recipe), [len(labels) for labels in self.levels], self.shift)

    def score(self, rows: Rows, average_unseen: bool, beta: Array | None = None) -> Array:
        """X·beta (by default the model's own), NaN where a row cannot be scored."""
        space, beta = self.space, self.beta if beta is None else beta
        if not (average_unseen and len(space.blocks)):
            return space.times(rows, beta)
        width = space.design.width
        average = np.add.reduceat(beta[width:] * self.shares, space.blocks[:, 2] - width)
        return space.times(rows, beta, average)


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
    # None where `Fit.state` gives it again. Model files have it under another name.
    covariance: Covariance | None = msgspec.field(default=None, name="spread")

    @property
    def spread(self) -> Covariance | None:
        return self.covariance


class Descent(msgspec.Struct, frozen=True):
    costs: list[float]  # One for each epoch.
    trace: list[tuple[float, float]]  # Finer points: epochs so far, and the cost there.
    stopped: str  # "tol", "epochs" or "stalled".


class Path(msgspec.Struct, frozen=True):
    """Cross-validated mean squared errors, with their standard errors across the folds."""

    alphas: list[float]
    errors: list[float]
    std_errors: list[float]


class Fit(msgspec.Struct, frozen=True, kw_only=True, dict=True, eq=False):
    target: str
    rows: int
    rows_skipped: int
    passes: int = 0
    coef: dict[str, float]
    std_error: dict[str, float | None] | None = None
    dropped: list[str]
    converged: bool = True
    metrics: Figures
    holdout_metrics: Figures | None = None

    holdout_rows: int = 0
    missing: dict[str, int] = {}  # The skipped rows that lacked each column.
    statistics: Figures = {}
    alpha: float | None = None
    path: Path | None = None
    descent: Descent | None = None
    inference: Inference | None = None
    notes: list[str] = []

    settings: Settings
    predictor: Predictor
    # Accumulators' states by name: always "moments", and for an exact least-squares fit "gram",
    # "tally" and "parts", which `update` and `merge` need.
    state: dict[str, Any]

    @cached_property
    def terms(self) -> Terms:
        return Terms(self.predictor.space.design, self.predictor.levels, self.settings)

    @cached_property
    def places(self) -> Array:
        """Where each term of `coef` is in the predictor's basis."""
        kept: Array = self.terms.places[[name in self.coef for name in self.terms.names]]
        return kept

    def replace(self, **changes: Any) -> Self:
        return msgspec.structs.replace(self, **changes)

    def noting(self, *notes: str) -> Self:
        return self.replace(notes=[*self.notes, *notes])

    def result(self) -> dict[str, Any]:
        """What `--json` prints: everything but the machinery."""
        inference = self.inference and msgspec.structs.replace(self.inference, covariance=None)
        fields = msgspec.structs.asdict(self) | {"inference": inference}
        fields["settings"] = self.settings.record()
        del fields["predictor"], fields["state"]
        plain: dict[str, Any] = msgspec.to_builtins(fields)
        return plain
