"""`fit`, `load`, `merge` and their results: a thin face on the layers below."""

from collections.abc import Iterable
from typing import Any, Unpack

from streamreg.api.data import later_data, opened
from streamreg.api.groups import GroupModels, check_group_output, model_of
from streamreg.api.model import Model, saved
from streamreg.errors import UsageError
from streamreg.estimators.least_squares import combine
from streamreg.estimators.least_squares.fit import covariance_of
from streamreg.estimators.least_squares.ledger import Ledger, ledgers_for, pass_over_known
from streamreg.estimators.plans import plans_for, with_holdout
from streamreg.kernels.compiler import Array
from streamreg.model import file, scoring
from streamreg.model.breakdown import evaluate_by
from streamreg.model.markup import notebook_html
from streamreg.model.outputs import PREDICTIONS, table_writer
from streamreg.model.overwrite import check_output
from streamreg.model.record import Covariance, Descent, Fit, Path
from streamreg.model.summary import aligned, count_of, label_of, number, summary
from streamreg.model.tables import coefficient_table
from streamreg.passes.accumulators.metrics import Figures
from streamreg.passes.driver import Driver
from streamreg.passes.plan import Plan
from streamreg.settings import FITTING, LATER_DATA, TEXT_FILES, Settings, convert_all, refuse_online
from streamreg.settings.docstrings import listing
from streamreg.settings.keywords import FitKeywords, LaterDataKeywords
from streamreg.sources import open_source, reads_database
from streamreg.sources.base import Source
from streamreg.sources.forks import refuse_forked_child
from streamreg.sources.targets import with_y
from streamreg.storage import AnyPath, atomic_output, redact, refuse_overwrite

__all__ = [
    "LATER_DATA",
    "PREDICTIONS",
    "TEXT_FILES",
    "Array",
    "Covariance",
    "Descent",
    "Figures",
    "Fit",
    "GroupModels",
    "LaterDataKeywords",
    "Ledger",
    "Model",
    "Path",
    "Plan",
    "Source",
    "aligned",
    "atomic_output",
    "check_output",
    "coefficient_table",
    "count_of",
    "covariance_of",
    "evaluate_by",
    "fit",
    "label_of",
    "later_data",
    "load",
    "merge",
    "model_of",
    "notebook_html",
    "number",
    "open_source",
    "opened",
    "pass_over_known",
    "reads_database",
    "scoring",
    "summary",
    "table_writer",
]


@listing(FITTING)
def fit(
    data: Any, y: Any = None, *, output: AnyPath | None = None, **settings: Unpack[FitKeywords]
) -> Model:
    """Fit a linear model to `data`, in memory that does not grow with its rows.

    `data` is a path, glob, folder or URL, a list of them, a table, an iterable of tables, a list of
    records, or a matrix, whose columns are named x0, x1 and so on. `target` names the column to
    predict; for data in memory, `y` may give its values instead. With `output`, the model is saved
    there before any checkpoint is removed. With `by`, the result is a `GroupModels`.

    >>> import streamreg
    >>> houses = {"area": [50, 80, 120, 65], "price": [171, 262, 379, 213]}
    >>> model = streamreg.fit(houses, target="price")
    >>> round(model.coef["area"], 2)
    2.99
    """
    refuse_online(convert_all(settings))
    data, chosen = with_y(data, y, Settings.parse(settings))
    if chosen.target is None:
        raise UsageError("Name the column to predict with target.", "target")
    if output is not None:
        (check_group_output if chosen.by else file.check_output)(output)
    with opened(data, chosen, settings) as source, Driver([source], chosen) as driver:
        (ledger,) = ledgers_for(source, [chosen])
        (plan,) = plans_for(source, [chosen], driver.spool_file)
        model = model_of(ledger.kept_in(driver.run(with_holdout(plan, source, chosen))))
        if output is not None:
            model.save(output)
        return model


def load(path: AnyPath, *, with_state: bool = True) -> Model:
    """Open a model file. Predicting and evaluating need no state, which can be large.

    >>> import streamreg
    >>> streamreg.fit({"area": [50, 80, 120]}, [171, 262, 379]).save("houses.json")
    >>> streamreg.load("houses.json").rows
    3
    """
    return model_of(file.load(path, with_state))


def merge(models: Iterable[Model | AnyPath], *, output: AnyPath | None = None) -> Model:
    """The exact fit on all the rows of these models, or model files; saved to any `output`.

    >>> import streamreg
    >>> north = streamreg.fit({"area": [50, 80, 120]}, [171, 262, 379])
    >>> south = streamreg.fit({"area": [45, 65, 90]}, [156, 213, 291])
    >>> streamreg.merge([north, south]).rows
    6
    """
    refuse_forked_child()
    models = list(models)
    if output is not None:
        file.check_output(output)
        refuse_overwrite(output, [model for model in models if not isinstance(model, Model)])
    names = [f"model {at}" if isinstance(m, Model) else redact(m) for at, m in enumerate(models, 1)]
    fits = [model.record if isinstance(model, Model) else file.load(model) for model in models]
    return saved(combine.merge(fits, names), output)
