"""The prediction from the scores. It mirrors each family's `respond`; a new link needs a case."""

import numpy as np

from streamreg.errors import UsageError, suggestion
from streamreg.kernels.compiler import Array
from streamreg.model.record import Predictor
from streamreg.model.sql.definitions import LARGEST_EXPONENT, LEAST_EXPONENT
from streamreg.model.sql.dialects.base import Dialect, chain
from streamreg.model.sql.score import Scorer

# Odds beyond exp(700) change no probability that matters, and a thousand of them have a finite sum.
_LARGEST_LOG_ODDS = 700.0


def prediction(predictor: Predictor, scorer: Scorer) -> str:
    loss, classes = predictor.loss, predictor.recipe.classes
    if loss.per_class:
        return _likeliest(classes, predictor.beta.reshape(-1, len(classes)), scorer)
    if loss.classifies:
        return probability(predictor, scorer, classes[-1] if classes else None)
    if loss.log_link:
        return _exp(scorer.dialect, scorer.score(predictor.beta))
    assert loss.score_name is None, f"There is no SQL for the link of {loss.name}."
    return scorer.score(predictor.by.beta if predictor.by else predictor.beta)


def probability(predictor: Predictor, scorer: Scorer, label: str | None) -> str:
    """One over the sum of every class's odds against this one."""
    dialect, classes = scorer.dialect, predictor.recipe.classes
    if not predictor.loss.classifies:
        raise UsageError(
            f"probability_of is for a classifier, not for loss: {predictor.loss.name}."
        )
    if label is not None and label not in classes:
        raise UsageError(f"The model has no class {label!r}.{suggestion(label, classes)}")
    if predictor.loss.per_class:
        beta, own = predictor.beta.reshape(-1, len(classes)), classes.index(label)
        others = np.delete(beta - beta[:, [own]], own, axis=1)
        log_odds = [scorer.score(each) for each in others.T]
    else:
        sign = "" if classes[:1] == (label,) else "-"  # The score favours the second class.
        log_odds = [f"{sign}({scorer.score(predictor.beta)})"]
    odds = [f"EXP({_clipped(dialect, each, _LARGEST_LOG_ODDS)})" for each in log_odds]
    one = dialect.constant(1.0)
    return f"{one} / {chain(' + ', [one, *odds])}"


def _likeliest(classes: tuple[str, ...], beta: Array, scorer: Scorer) -> str:
    """The label of the class with the highest score, or of the first among those that tie."""
    dialect, scores = scorer.dialect, [scorer.score(each) for each in beta.T]
    pairs = zip(scores, map(dialect.constant, classes), strict=True)
    whens = "".join(f"\n  WHEN {score} THEN {label}" for score, label in pairs)
    return f"CASE {dialect.extreme('greatest', scores)}{whens}\n  END"


def _exp(dialect: Dialect, score: str) -> str:
    """exp without overflow. The one in `definitions` would repeat the score, which can be long."""
    if "exp" in dialect.unguarded:
        return f"EXP({score})"
    bounded = _clipped(dialect, score, LARGEST_EXPONENT)
    unless_too_large = f"NULLIF({bounded}, {dialect.constant(LARGEST_EXPONENT)})"
    return f"COALESCE(EXP({unless_too_large}), {dialect.call('infinity')})"


def _clipped(dialect: Dialect, exponent: str, largest: float) -> str:
    """Some databases raise an error where exp would overflow or underflow."""
    if "exp" in dialect.unguarded:
        return exponent
    raised = dialect.extreme("greatest", [exponent, dialect.constant(LEAST_EXPONENT)])
    return dialect.extreme("least", [raised, dialect.constant(largest)])
