"""The table of losses. A new loss is a file in `families`, and a line here."""

from typing import Annotated, Any, Literal, NamedTuple, get_args


class Loss(NamedTuple):
    """Where a loss's family is, and what checking the settings needs to know without loading it."""

    family: str
    parameter: str | None = None  # The setting that gives the family its parameter.
    standard_errors: bool = False
    quadratic: bool = False  # Its exact fit needs only XᵀX.
    absorbs: bool = False  # It can be fitted with absorbed effects.


def _loss(family: str, **traits: Any) -> Loss:
    return Loss(f"streamreg.families.{family}", **traits)


# The table is a type, so that a type checker knows the names too.
LossName = (
    Annotated[
        Literal["squared"],
        _loss("squared:Squared", standard_errors=True, quadratic=True, absorbs=True),
    ]
    | Annotated[Literal["absolute"], _loss("absolute:Absolute")]
    | Annotated[Literal["quantile"], _loss("quantile:Quantile", parameter="quantile")]
    | Annotated[Literal["huber"], _loss("huber:Huber", parameter="huber_delta")]
    | Annotated[Literal["logistic"], _loss("logistic:Logistic", standard_errors=True)]
    | Annotated[Literal["multinomial"], _loss("multinomial:Multinomial", standard_errors=True)]
    | Annotated[Literal["poisson"], _loss("poisson:Poisson", standard_errors=True, absorbs=True)]
    | Annotated[Literal["gamma"], _loss("gamma:Gamma", standard_errors=True)]
    | Annotated[
        Literal["tweedie"],
        _loss("tweedie:Tweedie", parameter="tweedie_power", standard_errors=True),
    ]
)
LOSSES: dict[str, Loss] = {
    get_args(name)[0]: loss for name, loss in map(get_args, get_args(LossName))
}
