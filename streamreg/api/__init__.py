"""The Python interface: `fit`, `load` and `merge`, and the models that they return."""

from collections.abc import Iterable
from typing import Any, Unpack, overload

from streamreg.api.data import later_data, opened
from streamreg.api.groups import GroupModels, check_group_output, model_of
from streamreg.api.model import Model, saved
from streamreg.errors import UsageError
from streamreg.estimators.least_squares import combine
from streamreg.estimators.least_squares.ledger import ledgers_for
from streamreg.estimators.plans import plans_for, with_holdout
from streamreg.model import file
from streamreg.passes.driver import Driver
from streamreg.settings import FITTING, Settings, convert_all, refuse_online
from streamreg.settings.docstrings import listing
from streamreg.settings.keywords import FitKeywords, OneOrMore
from streamreg.sources.forks import refuse_forked_child
from streamreg.sources.targets import with_y
from streamreg.storage import AnyPath, redact, refuse_overwrite

__all__ = ["GroupModels", "Model", "fit", "later_data", "load", "merge", "model_of", "opened"]


@overload
def fit(
    data: Any,
    y: Any = None,
    *,
    by: None = None,
    output: AnyPath | None = None,
    **settings: Unpack[FitKeywords],
) -> Model: ...


@overload
def fit(
    data: Any,
    y: Any = None,
    *,
    by: OneOrMore,
    output: AnyPath | None = None,
    **settings: Unpack[FitKeywords],
) -> GroupModels: ...


@listing(FITTING)
def fit(
    data: Any,
    y: Any = None,
    *,
    by: OneOrMore | None = None,
    output: AnyPath | None = None,
    **settings: Unpack[FitKeywords],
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
    data, chosen = with_y(data, y, Settings.parse({**settings, "by": by}))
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
    """Open a model file. One that was fitted with `by` gives a `GroupModels`.

    The state file beside it can be large. `with_state=False` leaves that unread, which still allows
    predicting, evaluating and exporting, but not updating, merging or intervals.

    >>> import streamreg
    >>> streamreg.fit({"area": [50, 80, 120]}, [171, 262, 379]).save("houses.json")
    >>> streamreg.load("houses.json").rows
    3
    """
    return model_of(file.load(path, with_state))


def merge(models: Iterable[Model | AnyPath], *, output: AnyPath | None = None) -> Model:
    """Combine exact fits that were made apart into the fit on all their rows.

    Each of `models` is a `Model` or the path of a model file. With `output`, the result is saved.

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
