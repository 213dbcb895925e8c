"""What solvers, metrics and reports may ask of a loss."""

from typing import ClassVar, NamedTuple, Self

import msgspec
import numpy as np

from streamreg.kernels.compiler import Array
from streamreg.kernels.formulas import Formula, Triple
from streamreg.settings import LOSSES

Figures = dict[str, float | None]
FigureArrays = dict[str, Array]  # Each has a value for each group of rows, or NaN for none.
Derivatives = tuple[Array, Array, Array]  # Each row's weighted cost, slope and curvature.

_SD_PER_ERROR = 1 / 0.8  # Normal errors have a mean absolute value of 0.8 standard deviations.


class StepScale(NamedTuple):
    """What makes an online learner's steps the size of least squares', in any unit of the target.

    With e the running mean absolute error, the rate is multiplied by max(least, per_error·e).
    """

    least: float = 1.0
    per_error: float = 0.0
    error_cap: float = 4.0  # One row's error counts towards e as at most this multiple of e.


@Formula
def _plain_errors(parameter: float, score: float, y: float) -> Triple:
    return score, (score - y) ** 2, abs(score - y)


class Family(msgspec.Struct, frozen=True):
    """A loss with its parameter. The score is the linear predictor, h(x) = θᵀx.

    A subclass must give `title` and `derivatives`. The defaults for the rest suit a smooth loss
    whose score is itself the prediction.
    """

    name: str
    parameter: float = 0.0

    title: ClassVar[str]  # It may show the parameter, as {:g}.
    derivatives: ClassVar[Formula]  # A row's cost, and its slope and curvature in the score.
    errors: ClassVar[Formula] = _plain_errors  # Its prediction, and two terms for `figures`.

    has_corner: ClassVar[bool] = False  # The cost is two straight lines that meet at the target.
    has_dispersion: ClassVar[bool] = False  # The variance has a factor to estimate.
    has_saturated: ClassVar[bool] = False  # It gives `saturated`, for its log-likelihood.
    log_link: ClassVar[bool] = False  # The prediction is exp(score), so exp(coef) is a ratio.
    classifies: ClassVar[bool] = False  # The target is a label, coded as 0, 1 and so on.
    per_class: ClassVar[bool] = False  # Scores and slopes have a row for each class.
    targets: ClassVar[str] = "a number"  # In words, what `accepts` accepts.
    limits: ClassVar[tuple[float, ...]] = ()  # The predictions of a score of −∞ and, if any, of +∞.
    score_name: ClassVar[str | None] = None  # Such as "log-odds", unless the link is the identity.
    ranked_by: ClassVar[str] = "rmse"  # The figure that ranks fits of this very loss.
    # The figures that a ranking shows. The first ranks fits whose losses differ.
    headline: ClassVar[tuple[str, ...]] = ("rmse", "mae", "r2")
    # A parameter that is left at zero becomes this many standard deviations of the residuals.
    parameter_sds: ClassVar[float] = 0.0

    @property
    def quadratic(self) -> bool:
        return LOSSES[self.name].quadratic

    @property
    def has_standard_errors(self) -> bool:
        return LOSSES[self.name].standard_errors

    @property
    def step_scale(self) -> StepScale:
        return StepScale()

    @property
    def tail_rate(self) -> float:
        """For a target at one of the `limits`, the cost falls as exp(−tail_rate·|score|)."""
        return 1.0

    @property
    def needs_scale(self) -> bool:
        """Whether the parameter is still to be set from the residuals."""
        return bool(self.parameter_sds and not self.parameter)

    @property
    def parameter_per_error(self) -> float:
        """If `needs_scale`, the parameter as a multiple of the mean absolute error; else zero."""
        return self.parameter_sds * _SD_PER_ERROR * self.needs_scale

    @property
    def corner_slopes(self) -> tuple[float, float]:
        """If `has_corner`, the cost of a target that is one above the score, and one below."""
        above, below = self.evaluate(np.zeros(2), np.array([1.0, -1.0]), np.empty(0))[0].tolist()
        return above, below

    def with_parameter(self, parameter: float) -> Self:
        return msgspec.structs.replace(self, parameter=parameter)

    def accepts(self, y: Array) -> Array:
        """Which of these finite numbers can be a target."""
        return np.ones(len(y), bool)

    def link(self, prediction: Array) -> Array:
        """The score that stands for a prediction. A fit starts at that of the target's mean."""
        return prediction

    def respond(self, score: Array) -> Array:
        """The inverse of `link`."""
        return score

    def evaluate(self, score: Array, y: Array, weights: Array) -> Derivatives:
        cost, slope, curvature = self.derivatives.rows(self.parameter, score, y, weights)
        return cost, slope, curvature

    def expected_curvature(self, score: Array, weights: Array) -> Array:
        """Each row's Fisher information: its curvature if the target were the prediction."""
        return self.evaluate(score, self.respond(score), weights)[2]

    def hessian_weights(self, score: Array, y: Array, slope: Array, curvature: Array) -> Array:
        """The rows' weights in the matrix that Newton's method solves with."""
        return curvature

    def cost_sum(self, score: Array, y: Array, weights: Array) -> float:
        return self.derivatives.sum_first(self.parameter, score, y, weights)

    def sum_errors(self, score: Array, y: Array, weights: Array) -> Array:
        """The weighted sums of the two error terms, and of actual − predicted."""
        return np.array(self.errors.sum_errors(self.parameter, score, y, weights))

    def figures(self, means: Array, target_mean: Array, target_variance: Array) -> FigureArrays:
        """The metrics that users see, from the means of the cost and of the two error terms.

        Each argument may have a last axis, of groups.
        """
        _, mse, mae = means
        return _squared(mse, target_variance) | {"mae": mae}

    def log_likelihood(self, cost: float, rows: int, log_weight: float) -> float | None:
        """From the rows' summed cost, and the sum of the logarithms of their weights."""
        return None

    def saturated(self, y: Array, weights: Array, dispersion: float) -> Array:
        """Each row's log-likelihood if its target were the prediction, divided by its weight."""
        raise NotImplementedError

    def statistics(self, mean_cost: float, target_mean: float) -> Figures:
        """Other measures of an exact, unpenalized fit."""
        return {}


def ratio(part: Array, whole: Array, of_nothing: float = np.nan) -> Array:
    with np.errstate(all="ignore"):
        return np.where(whole > 0, part / whole, of_nothing)


def as_figures(arrays: FigureArrays) -> Figures:
    """Those of a single set of rows, as plain numbers."""
    return {name: None if np.isnan(value) else float(value) for name, value in arrays.items()}


def squared_figures(mse: float, target_variance: float) -> Figures:
    return as_figures(_squared(np.asarray(mse), np.asarray(target_variance)))


def _squared(mse: Array, target_variance: Array) -> FigureArrays:
    return {"mse": mse, "rmse": np.sqrt(mse), "r2": 1.0 - ratio(mse, target_variance)}
