"""Finding the classes of a target, before the first pass codes them."""

from functools import partial

from streamreg.errors import DataError
from streamreg.estimators.task import Task
from streamreg.model.formatting import listed
from streamreg.passes.accumulators.base import Mapped
from streamreg.passes.accumulators.statistics import Tally
from streamreg.passes.plan import Feed, Plan, fold
from streamreg.sources.base import Reading
from streamreg.terms.design import Design
from streamreg.terms.encoder import Encoder, Part
from streamreg.terms.factors import Category
from streamreg.terms.levels import Levels
from streamreg.terms.rows import Rows
from streamreg.terms.targets import MAX_CLASSES, ordered_classes


def find_classes(task: Task) -> Plan[tuple[str, ...]]:
    labels = (yield from _all_classes(task)) if task.loss.per_class else _two_classes(task)
    return ordered_classes(labels, task.settings.positive, task.design.recipe.target)


def _two_classes(task: Task) -> Levels:
    """Read just far enough to meet both. The encoder refuses a third that comes later."""
    encoder = _target_encoder(task, "unlabelled")
    pieces = task.source.pieces(Reading(encoder.needs, task.settings.chunk_rows))
    for chunk in (chunk for piece in pieces for chunk in piece.chunks()):
        encoder.encode(chunk)
        if len(encoder.levels[0]) >= 2:
            break
    if len(labels := encoder.levels[0]) != 2:
        remedy = " For more classes, use loss: multinomial." * (len(labels) > 2)
        raise DataError(f"A logistic target has two values, but {_found(task, labels)}.{remedy}")
    return labels


def _all_classes(task: Task) -> Plan[Levels]:
    """Those of the training rows, from a pass that reads none of the features."""
    encoder, target = _target_encoder(task, "training"), task.design.recipe.target
    start = partial(Mapped, partial(_within_limit, target), {"tally": Tally})
    yield from fold(Feed(task.source, encoder), start, "Finding classes")
    _check_count(target, len(labels := encoder.levels[0]))
    if len(labels) < 2:
        raise DataError(f"A multinomial target has two values or more, but {_found(task, labels)}.")
    return labels


def _target_encoder(task: Task, part: Part) -> Encoder:
    """It reads the target as its only category."""
    recipe = task.design.recipe
    recipe = recipe.replace(terms=((Category(recipe.target),),), hash_bits=None)
    settings = task.settings.replace(solver="batch", features=())  # No limit on the levels.
    return Encoder(task.source, Design(recipe), settings, part, classes=Levels())


def _within_limit(target: str, rows: Rows) -> Rows:
    _check_count(target, 1 + rows.codes.max(initial=-1))
    return rows


def _check_count(target: str, classes: int) -> None:
    if classes > MAX_CLASSES:
        raise DataError(
            f"A multinomial target has at most {MAX_CLASSES:,} classes, and {target!r} has more. "
            "Group its values with derive or, if they are amounts, use another loss."
        )


def _found(task: Task, labels: Levels) -> str:
    values = listed([repr(label) for label in labels.sorted()], 5) or "none"
    return f"{task.design.recipe.target!r} has {values}"
