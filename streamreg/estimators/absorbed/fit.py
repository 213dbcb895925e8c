"""The plan of a fit with absorbed effects, and its record."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import msgspec
import numpy as np

from streamreg.errors import DataError
from streamreg.estimators.absorbed import poisson
from streamreg.estimators.absorbed.errors import filling_within
from streamreg.estimators.absorbed.panel import Block, Panel, Pool, arrange
from streamreg.estimators.absorbed.poisson import Point
from streamreg.estimators.absorbed.reading import Copy, read
from streamreg.estimators.absorbed.singletons import Census
from streamreg.estimators.absorbed.within import Within, merged
from streamreg.estimators.assembly import training_figures
from streamreg.estimators.covariance import likelihood_figures, needs_sandwich
from streamreg.estimators.least_squares.columns import Columns
from streamreg.estimators.least_squares.two_stage import INSTRUMENT
from streamreg.estimators.likelihood import likelihood_from, saturated_sums
from streamreg.estimators.task import Task
from streamreg.families import Figures
from streamreg.families.base import squared_figures
from streamreg.kernels.compiler import Array
from streamreg.model.effects import Effect
from streamreg.model.formatting import count_of, listed
from streamreg.model.record import Fit
from streamreg.passes.accumulators.base import Bundle, grown
from streamreg.passes.accumulators.metrics import Metrics
from streamreg.passes.accumulators.statistics import LevelMoments, Moments, Tally
from streamreg.passes.plan import Plan
from streamreg.passes.workers import blas_threads, usable_cores
from streamreg.terms.design import Block as LevelBlock


class _Solved(NamedTuple):
    point: Point
    within: Within
    described: Bundle  # The statistics of the rows that were kept.
    converged: bool
    singletons: int
    separated: int


def fit_absorbed(task: Task) -> Plan[Fit]:
    copy = yield from read(task)
    with blas_threads(1), Pool(task.settings.threads or usable_cores()) as pool:
        return _record(task, _solve(task, copy, pool))


def _solve(task: Task, copy: Copy, pool: Pool) -> _Solved:
    """A Poisson fit that finds separated rows begins again without them, from where it was."""
    columns, is_poisson = Columns(task, copy.levels), not task.loss.quadratic
    singletons, near = 0, None
    while True:
        census = Census(copy, is_poisson)
        singletons += census.singletons
        if not census.rows:
            raise DataError(
                "No row is left, as each is alone in a level of an absorbed effect"
                f"{' or has no finite fit' * is_poisson}. Absorb fewer, or coarser, effects."
            )
        dropped = singletons, copy.tally.rows - singletons - census.rows
        panel = arrange(copy, census, len(columns.places), pool)
        described = merged(panel.map(partial(_describe, task)))
        moments = described["moments"]
        if not is_poisson:
            within = _regress(panel, columns, moments)
            point = Point.of(within)
            point.beta[0] = point.space.shift[-1]
            return _Solved(point, within, described, True, *dropped)
        first = _regress(poisson.start(panel, moments.mean[-1], near), columns, moments)
        found = poisson.search(panel, first, moments)
        if found.remaining is None:
            return _Solved(found.point, found.within, described, found.converged, *dropped)
        copy, near = replace(copy, spool=found.remaining), found.point


def _describe(task: Task, block: Block) -> Bundle:
    moments = partial(Moments, len(task.design.recipe.numbers) + 1)
    levels = partial(LevelMoments, task.design)
    (described := Bundle({"tally": Tally, "moments": moments, "levels": levels})).update(block.rows)
    return described


def _regress(panel: Panel, columns: Columns, moments: Moments) -> Within:
    space = columns.space(moments.centre)
    while True:  # Dropping a term can pin a column's shift.
        within = Within(panel, columns, space, moments)
        space = columns.space(space.shift, within.estimate.kept)
        if np.array_equal(space.shift, within.space.shift):
            return within


def _record(task: Task, solved: _Solved) -> Fit:
    within, described = solved.within, solved.described
    panel, columns, found = within.panel, within.columns, within.estimate
    tally, moments = Tally(), described["moments"]
    tally.restore(panel.copy.tally.state())
    tally.rows, tally.log_weight = described["tally"].rows, described["tally"].log_weight
    levels = [int(np.count_nonzero(own)) for own in panel.census.by_level]
    terms = int(np.count_nonzero(found.kept[columns.roles != INSTRUMENT]))
    terms += sum(levels) - (len(levels) - 1)

    figures = _squared_figures if task.loss.quadratic else _poisson_figures
    metrics, statistics = figures(task, solved, terms)
    effects, constant = _centred(panel, solved.point, moments.weight)
    beta = solved.point.beta.copy()
    beta[0] += constant
    weights = _level_weights(described["levels"], within)
    fit = columns.record(found, within.space, beta, tally, moments, weights, metrics)
    fit = _with_effects(fit, panel, effects).replace(statistics=statistics)

    df = tally.rows - terms
    meat = filling_within(task, within, terms) if needs_sandwich(task.settings) and df > 0 else None
    fit = columns.with_inference(fit, found, df, meat)
    converged = solved.converged and within.projection.converged
    return fit.replace(converged=converged).noting(*_notes(solved, converged))


def _squared_figures(task: Task, solved: _Solved, terms: int) -> tuple[Figures, Figures]:
    """The metrics and the statistics."""
    within, tally, moments = solved.within, solved.described["tally"], solved.described["moments"]
    squares, rows = within.estimate.residual_squares, tally.rows
    metrics = squared_figures(squares / moments.weight, float(moments.variance[-1]))
    statistics: Figures = {"adjusted_r2": None, "within_r2": None, "singletons": solved.singletons}
    if metrics["r2"] is not None and rows > terms:
        statistics["adjusted_r2"] = 1 - (1 - metrics["r2"]) * (rows - 1) / (rows - terms)
    if within.target_squares and not within.explained[-1]:
        statistics["within_r2"] = 1 - squares / within.target_squares
    if not (task.settings.endogenous or within.estimate.exact):
        likelihood = task.loss.log_likelihood(squares / 2, rows, tally.log_weight)
        statistics |= likelihood_figures(likelihood, rows, terms)
    return metrics, statistics


def _poisson_figures(task: Task, solved: _Solved, terms: int) -> tuple[Figures, Figures]:
    def measure(block: Block) -> Bundle:
        metrics = partial(Metrics, task.loss, solved.point.score)
        totals = Bundle({"metrics": metrics, "saturated": saturated_sums(task.loss)})
        totals.update(block.rows)
        return totals

    within, moments = solved.within, solved.described["moments"]
    totals = merged(within.panel.map(measure))
    metrics = totals["metrics"]
    statistics: Figures = {"singletons": solved.singletons, "separated": solved.separated}
    statistics["dispersion"] = 1.0
    if metrics.rows > terms:
        statistics["pearson_dispersion"] = within.estimate.residual_squares / (metrics.rows - terms)
    statistics |= likelihood_from(totals["saturated"], metrics, terms)
    return training_figures(metrics, within.columns.terms, moments), statistics


def _centred(panel: Panel, point: Point, weight: float) -> tuple[list[Array], float]:
    """Each factor's effects less their mean over the rows, and the sum of those means."""

    def sums(block: Block) -> list[float]:
        weights = block.rows.weights
        return [own.take(block.codes[row]) @ weights for row, own in point.effects.items()]

    if panel.copy.spool.layout.weights:
        means = np.sum(list(panel.map(sums)), axis=0) / weight
    else:
        means = np.array([*map(np.dot, point.effects.values(), panel.census.by_level)]) / weight
    return list(map(np.subtract, point.effects.values(), means)), float(means.sum())


def _level_weights(moments: LevelMoments, within: Within) -> Array:
    """The total weight of each level of each categorical term, in the order of the terms."""
    blocks, sizes = within.space.design.blocks, within.space.sizes
    plain = ((moments.sums[blocks.index(LevelBlock(f, 0))], sizes[f]) for f, _ in blocks)
    return np.concatenate([[], *(grown(sums, size)[0] for sums, size in plain)])


def _with_effects(fit: Fit, panel: Panel, values: list[Array]) -> Fit:
    """A level that kept no row is forgotten, so that it is as one that was never seen."""
    levels, effects = list(fit.predictor.levels), []
    places = fit.predictor.recipe.grouping.places
    for place, own, rows in zip(places, values, panel.census.by_level, strict=True):
        kept = np.flatnonzero(rows)
        if len(kept) < len(rows):
            levels[place] = levels[place].at(kept)
        effects.append(Effect(own[kept], rows[kept]))
    return fit.replace(
        predictor=msgspec.structs.replace(fit.predictor, levels=levels, effects=effects)
    )


def _notes(solved: _Solved, converged: bool) -> list[str]:
    notes = []
    if explained := solved.within.columns.names(solved.within.explained):
        notes.append(f"The absorbed effects explain all of: {listed(explained)}.")
    if solved.singletons:
        notes.append(f"Left out {count_of(solved.singletons, 'singleton')}: rows alone in a level.")
    if solved.separated:
        notes.append(
            f"Left out {count_of(solved.separated, 'row')} with no finite fit: zeros that the "
            "effects or the terms tell from all the other rows."
        )
    if not converged:
        notes.append(
            "The absorbed effects did not converge. Look for weights or targets of very different "
            "sizes, or absorb fewer effects."
        )
    return notes
