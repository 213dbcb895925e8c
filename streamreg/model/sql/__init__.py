"""A model as one SQL expression over the raw columns, which gives what `predict` gives.

    CASE WHEN <the row can be scored> THEN <link>(<score>) END

`links` and `score` write those parts, from the inputs that `factors` makes of the `columns`.
`translator` writes the expressions of `derive`, and `dialects` has each database's spellings.
"""

import logging
from importlib.util import find_spec

import polars as pl

from streamreg.errors import UsageError

if find_spec("sqlglot") is None:
    raise UsageError("Writing SQL needs sqlglot: install streamreg's sql extra.")

from streamreg.model.record import Fit
from streamreg.model.sql import links
from streamreg.model.sql.columns import SqlColumns
from streamreg.model.sql.dialects import TESTED, dialect_named
from streamreg.model.sql.dialects.base import chain
from streamreg.model.sql.score import GroupScorer, Scorer
from streamreg.model.sql.translator import Translator
from streamreg.sources.values import as_labels

_log = logging.getLogger("streamreg")


def to_sql(fit: Fit, dialect_name: str, unseen: str | None, probability_of: object) -> str:
    predictor, dialect = fit.predictor, dialect_named(dialect_name)
    settings = fit.settings.for_later_data({"unseen": unseen} if unseen else {})
    if predictor.recipe.hash_bits:
        raise UsageError(
            "SQL cannot compute the hashes of hash_bits. Use predict, or fit a model without it."
        )
    columns = SqlColumns(predictor.recipe, settings, Translator(dialect))
    if predictor.by:
        scorer: Scorer = GroupScorer(predictor, columns, predictor.by.beta)
    else:
        scorer = Scorer(predictor, columns, settings.unseen == "average")
    if probability_of is None:
        value = links.prediction(predictor, scorer)
    else:
        value = links.probability(predictor, scorer, as_labels(pl.Series([probability_of])).item())
    if dialect.name not in TESTED:
        _log.info("The SQL for %s is untested, so compare it with predict.", dialect.name)
    condition = chain("\n    AND ", scorer.conditions or ["TRUE"])
    return f"CASE\n  WHEN {condition}\n  THEN {value}\nEND"
