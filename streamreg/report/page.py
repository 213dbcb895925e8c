"""The report: one HTML file with no scripts, which loads nothing."""

from collections.abc import Iterable, Iterator, Mapping
from importlib.resources import files

from streamreg.model import group_tables, summary
from streamreg.model.formatting import count_of, listed
from streamreg.model.markup import Markup, joined, table, tag
from streamreg.model.record import Descent, Fit
from streamreg.model.selection import first_terms, select
from streamreg.report import residuals
from streamreg.report.diagnostics import Evidence, diagnostics
from streamreg.report.effects import (
    absorbed_effects,
    across_groups,
    curved_effects,
    largest_effects,
)
from streamreg.report.history import cost_curves, cv_path, error_over_time, sweep_plots
from streamreg.report.ranking import DETAILED, Ranking, Sweep

OPENING = '<!doctype html>\n<html lang="en"><head><meta name="generator" content="streamreg">'
_HEAD = (
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    '<meta http-equiv="Content-Security-Policy" '
    "content=\"default-src 'none'; style-src 'unsafe-inline'\">"
)
_MOST_TERMS = 2000
_NARROW_TABLE = 7  # The most columns that leave room for a plot beside them.


def experiments_page(
    title: str,
    about: str,
    rankings: list[Ranking],
    failures: Mapping[str, str],
    diverged: Mapping[str, Descent],
    sweeps: list[Sweep],
) -> bytes:
    parts = [tag("h1", title), tag("p", about, class_="quiet")]
    if failures:
        lines = (joined(tag("strong", name), f" failed: {why}") for name, why in failures.items())
        parts.append(_notes(lines, "failed"))
    for at, ranking in enumerate(rankings):
        fits = {one.name: one.fit for one in ranking.standings}
        failed = diverged if at == 0 else {}  # They have no ranking, so the first one shows them.
        costs = cost_curves(fits, failed) if len(fits) + len(failed) > 1 else ()
        parts += _ranking(ranking, [*costs, *sweep_plots(ranking, sweeps)], f"run-{at + 1}")
    return _page(title, parts)


def model_page(fit: Fit, on_data: Iterable[Markup]) -> bytes:
    size = tag("p", summary.size_line(fit), class_="quiet")
    parts = [tag("h1", summary.title(fit)), size, _formula(fit)]
    if fit.live and fit.live.history.rows:
        parts.append(_plots([error_over_time(fit.live)]))
    return _page(summary.title(fit), [*parts, *on_data, *_model(fit)])


def plots_of(
    fit: Fit, evidence: Evidence, count: int, noun: str, by_feature: bool = True
) -> Iterator[Markup]:
    """How a fit did on `count` rows, each called a `noun`."""
    drawn, sampled = count_of(count, noun), len(evidence.points.actual)
    if sampled < count:
        drawn = f"a random sample of {sampled:,} of {drawn}"
    if fit.settings.weights:
        drawn += ", weighted"
    yield tag("p", f"The plots show {drawn}.", class_="quiet")
    yield _plots(list(diagnostics(fit, evidence)))
    if by_feature:
        yield tag("h3", "Where it errs")
        yield tag("p", residuals.about(fit), class_="quiet")
        yield tag("div", residuals.by_feature(fit, evidence.points), class_="plots")


def _ranking(ranking: Ranking, overview: list[Markup], anchor: str) -> Iterator[Markup]:
    shown, cells = ranking.standings[:DETAILED], ranking.cells()
    for at, one in enumerate(shown, 1):
        cells[at][0] = tag("a", one.name, href=f"#{anchor}-{at}")
    yield tag("h2", f"Ranking for {ranking.target}")
    yield tag("p", " ".join(ranking.explanation()))
    listing = table(cells, class_="ranking ranked" if ranking.ranked else "ranking")
    yield tag("div", listing, class_="scroll")
    if len(shown) < len(ranking.standings):
        more = f"The first {DETAILED} runs follow. For any other, use streamreg report."
        yield tag("p", more, class_="quiet")
    if overview:
        yield tag("div", overview, class_="plots")
    for at, (name, fit, *_) in enumerate(shown, 1):
        plots: Iterable[Markup] = ()
        if evidence := ranking.evidence.get(name):
            # The runs of a large sweep err alike, and their plots would cost more than their fits.
            by_feature = at == 1 or len(shown) == len(ranking.standings)
            plots = plots_of(fit, evidence, ranking.rows, ranking.noun, by_feature)
        about = tag("span", f"{summary.title(fit)}; {summary.size_line(fit)}", class_="quiet")
        heading = tag("summary", tag("strong", f"{at}. {name}" if ranking.ranked else name), about)
        # The anchor is inside, as following a link into closed details opens them.
        body = tag("div", _formula(fit), plots, _model(fit), id=f"{anchor}-{at}")
        yield tag("details", heading, body, open="" if at == 1 else None)


def _model(fit: Fit) -> Iterator[Markup]:
    yield from _groups(fit) if fit.predictor.by else _coefficients(fit)
    yield tag("h3", "Figures and notes")
    notes = [*summary.figure_lines(fit), *summary.remarks(fit)]
    if not fit.rows_skipped and len(fit.kept) == len(fit.values):
        notes.append("No row was skipped and no term dropped.")
    yield _notes(notes, "notes")
    settings = (f"{name}: {_spelled(value)}" for name, value in fit.settings.record().items())
    yield tag("p", (tag("code", setting) for setting in settings), class_="settings")


def _groups(fit: Fit) -> Iterator[Markup]:
    yield tag("h3", "Coefficients across the groups")
    yield tag("pre", (joined(line, Markup("\n")) for line in group_tables.digest(fit, ())))
    yield tag("div", across_groups(fit), class_="plots")


def _coefficients(fit: Fit) -> Iterator[Markup]:
    # The table scrolls, so it need not fold categories. But a hash table's slots say nothing.
    selection = select([fit])[0] if fit.settings.hash_bits else first_terms(fit, _MOST_TERMS)
    cells = summary.coefficient_cells(fit, selection)
    heading = tag("h3", f"Coefficients of {count_of(len(fit.kept), 'term')}")
    listing = tag("div", table(cells), class_="scroll")
    plots = [*curved_effects(fit), *largest_effects(fit), *absorbed_effects(fit)]
    plots += cost_curves({"": fit}, {})
    if fit.path and fit.alpha is not None:
        measure = "MSE" if fit.predictor.loss.quadratic else "cost"
        plots.append(cv_path(fit.path, fit.alpha, measure))
    if fit.curves or fit.predictor.effects or len(cells[0]) > _NARROW_TABLE:
        yield joined(tag("h3", "What it learned"), tag("div", plots, class_="plots"))
        yield joined(heading, listing)
    else:  # The plots stand beside the table.
        layout = "beside" if fit.inference else "plots"
        yield joined(heading, tag("div", listing, plots, class_=layout))
    if selection.folded or selection.omitted:
        yield tag("p", "streamreg show --format csv lists every term.", class_="quiet")


def _formula(fit: Fit) -> Markup:
    return tag("p", tag("code", summary.formula(fit)))


def _spelled(value: object) -> str:
    if isinstance(value, dict):
        value = [f"{key} = {entry}" for key, entry in value.items()]
    return listed([*map(str, value)]) if isinstance(value, list | tuple) else str(value)


def _plots(figures: list[Markup]) -> Markup:
    return tag("div", figures, class_="plots four" if len(figures) == 4 else "plots")


def _notes(lines: Iterable[str], style: str) -> Markup:
    return tag("ul", (tag("li", line) for line in lines), class_=style)


def _page(title: str, parts: Iterable[Markup]) -> bytes:
    style = files(__package__).joinpath("style.css").read_text("utf-8")
    head = joined(tag("title", title), tag("style", Markup(style)))
    return f"{OPENING}{_HEAD}{head}</head>{tag('body', parts)}</html>\n".encode()
