"""A learner's columns, from the first record that shows them."""

from collections.abc import Sequence

from streamreg.online.learner.learner import Learner
from streamreg.online.options import id_and_time
from streamreg.settings import Settings
from streamreg.sources.base import find_column
from streamreg.sources.records import Record, RecordSchema, is_blank


def plan_from(
    record: Record,
    settings: Settings,
    automatic: bool,
    parsed: bool = False,
    kept: Sequence[str] = (),
) -> Learner:
    """With `parsed`, the record was text. Text in a `kept` column is taken for an identifier."""
    target = settings.target or ""
    if settings.id and not find_column(target, [*map(str, record), *settings.derive]):
        record = {**record, target: None}  # It will come with the label.
    schema = RecordSchema.of(record, settings, parsed)
    if settings.features is None:
        named = [target, *settings.categorical, *settings.exclude, *id_and_time(settings)]
        schema = schema.without_text([name for name in kept if not find_column(name, named)])
    return Learner.plan(schema, settings, automatic)


def is_label(record: Record, settings: Settings) -> bool:
    """Whether it has a target, and nothing else but an id and a time."""
    if settings.id is None:
        return False
    given = [str(key) for key, value in record.items() if not is_blank(value)]
    others = [key for key in given if not find_column(key, id_and_time(settings))]
    return len(others) == 1 and find_column(settings.target or "", others) is not None
