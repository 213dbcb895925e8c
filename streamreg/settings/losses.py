"""The table of losses. A new loss is a file in `families`, and a line here."""

from typing import NamedTuple


class Loss(NamedTuple):
    """Where a loss's family is, and what checking the settings needs to know without loading it."""

    family: str
    parameter: str | None = None  # The setting that gives the family its parameter.
    standard_errors: bool = False
    quadratic: bool = False  # Its exact fit needs only XᵀX.


LOSSES = {
    "squared": Loss("streamreg.families.squared:Squared", standard_errors=True, quadratic=True),
    "absolute": Loss("streamreg.families.absolute:Absolute"),
    "quantile": Loss("streamreg.families.quantile:Quantile", parameter="quantile"),
    "huber": Loss("streamreg.families.huber:Huber", parameter="huber_delta"),
    "logistic": Loss("streamreg.families.logistic:Logistic", standard_errors=True),
}
