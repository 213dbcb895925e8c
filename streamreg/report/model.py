"""The report of one model."""

import re
from collections.abc import Iterator
from typing import Any, Unpack

from streamreg.api import Model, later_data
from streamreg.errors import UsageError
from streamreg.model import scoring
from streamreg.model.comparison import Scoreboard, compare
from streamreg.model.formatting import count_of, label_of, number
from streamreg.model.markup import Markup, tag
from streamreg.model.overwrite import OutputKind, check_output
from streamreg.model.record import Fit
from streamreg.report.diagnostics import Evidence
from streamreg.report.page import OPENING, model_page, plots_of
from streamreg.settings import LATER_DATA
from streamreg.settings.docstrings import listing
from streamreg.settings.keywords import LaterDataKeywords
from streamreg.storage import AnyPath, write_bytes

REPORT = OutputKind.beginning("a streamreg report", re.escape(OPENING.encode()))


@listing(LATER_DATA)
def write_report(
    model: Model,
    data: Any = None,
    output: AnyPath = "report.html",
    **settings: Unpack[LaterDataKeywords],
) -> None:
    """Write a model's report as one HTML file. With `data`, it shows how the model does on that.

    >>> import streamreg
    >>> houses = {"area": [50, 80, 120, 65], "price": [171, 262, 379, 213]}
    >>> streamreg.write_report(streamreg.fit(houses, target="price"), houses, "houses.html")
    """
    fit = model.record
    check_output(output, REPORT)
    if data is None:
        for name in settings:
            raise UsageError(f"{name} has no effect without data.", name)
        write_bytes(output, model_page(fit, ()))
        return
    with later_data(fit, "report", data, settings) as (source, chosen, driver):
        board = driver.run(compare(source, [(fit, chosen)], "all"))
        scoring.require_rows(board.own(0), source)
        write_bytes(output, model_page(fit, _on_data(fit, board)))


def _on_data(fit: Fit, board: Scoreboard) -> Iterator[Markup]:
    metrics = board.own(0)
    tally = metrics.tally
    yield tag("h3", f"On {count_of(metrics.rows, 'row')} of the given data")
    if tally.skipped:
        causes = scoring.why_unscored(tally.missing, tally.unseen)
        yield tag("p", f"Skipped {count_of(tally.skipped, 'row')}: {causes}.")
    tiles = (tag("div", tag("b", number(v, 4)), label_of(k)) for k, v in metrics.figures().items())
    yield tag("div", tiles, class_="tiles")
    yield from plots_of(fit, Evidence(board.sample.points(0), metrics), board.rows, "row")
