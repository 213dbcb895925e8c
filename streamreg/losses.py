"""A loss as the online kernels know it, by a constant."""

from typing import Self

from streamreg.families import Family, family_for, family_named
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


class Loss(Family, frozen=True):
    name: str = "squared"

    def evaluate(self, score: Array, y: Array, weights: Array) -> Array:
        return family_named(self.name, self.parameter).evaluate(score, y, weights)

    @classmethod
    def from_settings(cls, settings: Settings) -> Self:
        return cls(settings.loss, family_for(settings).parameter)

    @property
    def kind(self) -> int:
        return _KINDS[self.name]
