"""The cost of an error. The formulas are in `kernels.losses`."""

from typing import Self

import msgspec
import numpy as np

from streamreg.kernels import losses
from streamreg.kernels.compiler import Array
from streamreg.settings import Settings

_KINDS = {
    "squared": losses.SQUARED,
    "absolute": losses.ABSOLUTE,
    "quantile": losses.QUANTILE,
    "huber": losses.HUBER,
    "logistic": losses.LOGISTIC,
}


class Loss(msgspec.Struct, frozen=True):
    name: str = "squared"
    parameter: float = 0.0  # The quantile, or Huber's threshold (zero until it is chosen).

    @classmethod
    def from_settings(cls, settings: Settings) -> Self:
        parameters = {"quantile": settings.quantile, "huber": settings.huber_delta}
        return cls(settings.loss, parameters.get(settings.loss) or 0.0)

    @property
    def kind(self) -> int:
        return _KINDS[self.name]

    @property
    def has_corner(self) -> bool:
        return self.name in ("absolute", "quantile")

    def evaluate(self, score: Array, y: Array, weights: Array) -> Array:
        """Three rows: each row's weighted cost, slope and curvature at the score h(x)."""
        return losses.evaluate_loss(self.kind, self.parameter, score, y, weights)

    def respond(self, score: Array) -> Array:
        """The prediction that a score stands for: a probability, for a logistic model."""
        if self.name != "logistic":
            return score
        with np.errstate(over="ignore"):
            return 1.0 / (1.0 + np.exp(-score))
