"""Counts and amounts, on 8 categories of 313 levels, a number and an exposure."""

from ..case import Case, Contender, fit
from ..data.claims import CLAIMS
from ..targets import US, agree, faster, memory

EXPOSED = {"offset": "ln(exposure)"}


def _with_errors(loss: str, target: str, family: str) -> Case:
    return Case(
        f"claims-{loss}",
        f"A {loss} fit with standard errors. glum stops at its default tolerance.",
        CLAIMS.but(target=target),
        {US: fit(loss=loss), "glum": Contender("peers.glum.fit_with_errors", family=family)},
        [faster(3, "glum"), memory(), agree(2, "glum"), agree(2, "glum", fact="std_error")],
        settings=EXPOSED,
    )


CASES = [
    _with_errors("poisson", "claims", "poisson"),
    _with_errors("tweedie", "amount", "tweedie (1.5)"),
    _with_errors("logistic", "claimed", "binomial"),
    Case(
        "claims-lasso",
        "A Poisson lasso with 5 folds and 21 strengths. The folds differ, so the fits do a little.",
        CLAIMS,
        {
            US: fit(loss="poisson", penalty="lasso"),
            "glum": Contender("peers.glum.lasso_cv", family="poisson"),
        },
        [faster(5, "glum"), memory(), agree(2, "glum")],
        settings=EXPOSED,
    ),
]
