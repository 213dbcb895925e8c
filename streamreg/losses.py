"""A loss as the online kernels know it, by a constant."""

from typing import Self

from streamreg.families import Family, family_for
from streamreg.kernels import losses
from streamreg.settings import Settings

_KINDS = {
    "squared": losses.SQUARED,
    "absolute": losses.ABSOLUTE,
    "quantile": losses.QUANTILE,
    "huber": losses.HUBER,
    "logistic": losses.LOGISTIC,
}


class Loss(Family, frozen=True):
    @classmethod
    def from_settings(cls, settings: Settings) -> Self:
        return cls(settings.loss, family_for(settings).parameter)

    @property
    def kind(self) -> int:
        return _KINDS[self.name]
