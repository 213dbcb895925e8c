"""`describe`: a look at each column before a fit, from one pass."""

import logging
from collections.abc import Mapping
from functools import partial
from typing import Any, Unpack

import polars as pl

from streamreg.api import opened
from streamreg.description.columns import described
from streamreg.description.encoder import BatchEncoder
from streamreg.description.notes import notes_on
from streamreg.description.profile import Bounds, Profile
from streamreg.description.result import Description
from streamreg.errors import DataError, UsageError
from streamreg.passes.driver import Driver
from streamreg.passes.plan import Feed, fold
from streamreg.settings import DESCRIBING, Settings, convert_all
from streamreg.settings.docstrings import listing
from streamreg.settings.keywords import DescribeKeywords

_log = logging.getLogger("streamreg")


@listing(DESCRIBING)
def describe(data: Any, **settings: Unpack[DescribeKeywords]) -> pl.DataFrame:
    """A row for each column of `data`, which may be anything that `fit` takes.

    It gives the column's type, rows, missing, mean, sd, min, max and levels, its commonest value,
    and notes on what would spoil a fit. With `target`, it adds the correlation with that column.

    >>> import streamreg
    >>> houses = {"area": [50, 80, None, 65], "town": ["Ely", "Hull", "Ely", "Ely"]}
    >>> streamreg.describe(houses).select("column", "missing", "mean", "levels").rows()
    [('area', 1, 65.0, 3), ('town', 0, None, 2)]
    """
    return description_of(data, settings).table()


def description_of(data: Any, given: Mapping[str, Any]) -> Description:
    for name in convert_all(given).keys() - {*DESCRIBING}:
        raise UsageError(f"{name} has no effect on describe.", name)
    settings = Settings.parse(given)
    with opened(data, settings, given) as source, Driver([source], settings) as driver:
        encoder = BatchEncoder(source, settings)
        start = partial(Profile, encoder, Bounds(encoder))
        profile = driver.run(fold(Feed(source, encoder, lenient=True), start, "Describing"))
        if not profile.rows:
            raise DataError(
                f"{source.name} has no rows{' that meet where' * bool(settings.where)}."
            )
    for note in profile.notes:
        _log.warning("%s", note)
    columns = described(encoder, profile)
    for name, column in columns.items():
        notes = notes_on(column, profile.odd.get(name), is_target=name == encoder.target)
        column.notes += [encoder.faults[name]] if name in encoder.faults else notes
    return Description(profile.rows, list(columns.values()), encoder.target)
