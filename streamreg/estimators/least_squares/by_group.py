"""Least squares or ridge for each group of rows, from one pass.

Each group's terms are centred on their own means as its rows arrive, so that a group whose values
lie far from the others' loses no digits. All the groups are then solved together, in batches.
"""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import msgspec
import numpy as np

from streamreg.errors import DataError, UsageError
from streamreg.estimators.assembly import assemble, spans_constant
from streamreg.estimators.checks import check_data
from streamreg.estimators.least_squares.fit import least_squares_fit
from streamreg.estimators.least_squares.solution import Frame, solve
from streamreg.estimators.least_squares.sums import Sums
from streamreg.estimators.task import Task
from streamreg.families.base import Figures, squared_figures
from streamreg.kernels.compiler import Array
from streamreg.kernels.groups import LOG_WEIGHT, ROWS, WEIGHT, inverse_roots
from streamreg.model.formatting import listed
from streamreg.model.group_fits import DEGENERATE, FITTED, REASONS, TOO_SMALL, GroupFits
from streamreg.model.group_tables import COLUMNS
from streamreg.model.record import Fit
from streamreg.passes.accumulators.comoments import Comoments, columns_of, unpacked
from streamreg.passes.accumulators.gram import FAST_ERROR, Gram
from streamreg.passes.accumulators.statistics import Moments, Tally
from streamreg.passes.plan import Plan
from streamreg.passes.workers import blas_threads, usable_cores
from streamreg.sources.base import Reading
from streamreg.terms.change_of_basis import ChangeOfBasis, doubled, submatrix
from streamreg.terms.design import Design
from streamreg.terms.names import Terms
from streamreg.terms.space import Space

_BATCH_ENTRIES = 1 << 17
_FIRST_ROWS = 1 << 13
_DEPENDENT = 1e-12  # A term that the others explain to within this share of its squares.
_EXACT = 1e-14  # The same for the target.


def fit_by_group(task: Task) -> Plan[Fit]:
    design = task.design
    if design.bag_blocks:
        raise UsageError("by cannot be used with a bag, which has too many terms.", "by")
    for name in {*design.recipe.by} & {*COLUMNS, "rmse", "r2", "reason"}:
        raise UsageError(f"The results have a column {name!r}. Derive a copy to group by.", "by")
    shift = _first_shift(task)
    survey = yield from task.survey({"comoments": partial(Comoments, design, shift)})
    tally, moments = survey.totals["tally"], survey.totals["moments"]
    check_data(task, tally, moments, survey.levels)
    table = survey.totals["comoments"].table
    terms = Terms(design, survey.levels, task.settings)
    space = Space(design, terms.sizes, shift)
    solver, notes = _Solver(terms, space, spans_constant(terms, moments)), []
    fits = solver.solve_all(table)
    if FITTED not in fits.reasons and (names := solver.excuse_unfitted()):
        fits = solver.solve_all(table)
        notes.append(f"Left out, as constant or dependent within every group: {listed(names)}.")
    if FITTED not in fits.reasons:
        cause = REASONS[np.bincount(fits.reasons).argmax()]
        raise DataError(f"No group of {' and '.join(design.recipe.by)} has a model: {cause}.")
    metrics = _pooled_figures(table, fits.mse, space)
    nothing, kept = np.zeros(space.size), np.zeros(len(terms.places), bool)
    weights = nothing[design.width :]
    fit = assemble(terms, kept, space, nothing, task.loss, tally, moments, weights, metrics)
    predictor = msgspec.structs.replace(fit.predictor, by=fits, beta=nothing + np.nan)
    counts: Figures = {"groups": len(table), "groups_fitted": int(np.sum(fits.reasons == FITTED))}
    return fit.noting(*notes).replace(
        predictor=predictor, statistics=counts, state=fit.state | {"comoments": table}
    )


def _first_shift(task: Task) -> Array:
    """The one that XᵀX would take from the first usable rows."""
    gram, encoder = Gram(task.design), task.training_feed(task.design).encoder
    assert encoder
    for piece in task.source.pieces(Reading(encoder.needs, _FIRST_ROWS)):
        for rows in filter(len, map(encoder.encode, piece.chunks())):
            gram.update(rows.at(np.arange(min(len(rows), 64))))
            return gram.shift
    return np.zeros(len(task.design.recipe.numbers) + 1)


class _Solver:
    """Solves a batch of groups at once. The frame's last term is the target.

    The group is the last axis of each array, so that numpy's inner loops are long ones.
    """

    def __init__(self, terms: Terms, space: Space, spans_constant: bool) -> None:
        self._terms, self._space, self._centres_r2 = terms, space, spans_constant
        self._settings = settings = terms.settings
        self._slopes = terms.places[terms.places != 0]
        places = np.append(self._slopes, terms.design.target)
        frame = Frame(terms, space.shift, terms.places, settings.intercept)
        self._frame = frame.to_basis(places, np.eye(len(places))[None])[0]
        self._raw = space.raw(np.eye(space.size))[terms.places]
        self._required = self._slopes < terms.design.width  # A group that lacks one has no model.
        self._ever_kept = np.zeros(len(self._slopes), bool)

    def excuse_unfitted(self) -> list[str]:
        """From now on, do without the numbers that no group could fit. Returns their names."""
        terms, unfitted = self._terms, self._required & ~self._ever_kept
        excused = np.isin(terms.places, self._slopes[unfitted])
        if (terms.movable(terms.places[~excused]) < terms.movable(terms.places)).any():
            return []  # A product that stays is computed from one of them.
        self._required &= ~unfitted
        return terms.names_at(np.flatnonzero(excused))

    def solve_all(self, table: Array) -> GroupFits:
        step = _BATCH_ENTRIES // self._space.size**2 + 1
        starts, results = range(0, len(table), step), list[Array]()
        with blas_threads(1), ThreadPoolExecutor(self._settings.threads or usable_cores()) as pool:
            solved = pool.map(self._solve, (table[start : start + step] for start in starts))
            for start, parts in zip(starts, map(msgspec.structs.astuple, solved), strict=True):
                results = results or [np.empty((len(table), *a.shape[1:]), a.dtype) for a in parts]
                for result, part in zip(results, parts, strict=True):
                    result[start : start + step] = part
        return GroupFits(*results)

    def _solve(self, table: Array) -> GroupFits:
        settings, frame = self._settings, self._frame
        rows, weight = table[:, ROWS].copy(), table[:, WEIGHT].copy()
        means, comoments = unpacked(table, self._space.size)
        products = _times(frame.T, frame.T @ comoments)
        spread = _diagonal(products).copy()  # Each term's sum of squares about its mean.
        norms = np.abs(frame.T) @ np.sqrt(_diagonal(comoments))  # These bound the rounding.
        sums = frame.T @ means * np.sqrt(weight)
        total = spread[-1] if self._centres_r2 else spread[-1] + sums[-1] ** 2
        if not settings.intercept:
            products += sums[:, None] * sums
            norms += np.abs(frame.T) @ np.abs(means) * np.sqrt(weight)

        present = self._present(means)
        candidates = self._candidates(present)
        floors = np.where(candidates, _DEPENDENT * norms[:-1] ** 2, np.inf)
        matrix = products[:-1, :-1].copy()
        if settings.penalized:  # As in any fit, the penalty is on the standardized terms.
            scale = np.where(spread[:-1] > floors, spread[:-1], 0 if settings.intercept else weight)
            _diagonal(matrix)[:] += float(settings.alpha) * scale * candidates
        root = inverse_roots(matrix, floors)
        kept = _diagonal(root) > 0
        self._ever_kept[kept.any(axis=1)] = True
        theta = np.einsum("ijg,jg->ig", root, np.einsum("ig,ijg->jg", products[-1, :-1], root))
        residual = np.vstack([-theta, np.ones(len(table))])
        squares = (np.einsum("ijg,jg->ig", products, residual) * residual).sum(axis=0)
        squares[squares <= _EXACT * (np.abs(residual) * norms).sum(axis=0) ** 2] = 0.0

        df = rows - kept.sum(axis=0) - settings.intercept
        reasons = self._reasons(rows, df, candidates, kept)
        blank = np.where(reasons == FITTED, 0.0, np.nan)
        beta, variances = self._coefficients(residual, root, means, weight)
        values = self._raw @ beta + blank
        values[self._terms.places != 0] += np.where(kept, 0.0, np.nan)
        with np.errstate(divide="ignore", invalid="ignore"):
            errors = np.sqrt(variances * (squares / df))
            r2 = np.where(total > 0, 1 - squares / total, np.nan) + blank
        errors[np.isnan(values) | settings.penalized] = np.nan
        beta = np.where(present, beta, np.nan) + blank
        return GroupFits(rows, reasons, beta.T, values.T, errors.T, squares / weight + blank, r2)

    def _coefficients(
        self, residual: Array, root: Array, means: Array, weight: Array
    ) -> tuple[Array, Array]:
        """Those of the basis, and the variances of the raw ones for a residual variance of one."""
        beta, root = self._frame @ -residual, _times(self._frame[:, :-1], root)
        of_mean = 0.0
        if self._settings.intercept:
            beta[0] -= (beta * means).sum(axis=0)
            root[0] -= np.einsum("ig,ijg->jg", means, root)
            of_mean = self._raw[:, :1] ** 2 / weight
        beta[0] += self._space.shift[-1]
        beta[self._terms.design.target] = 0.0
        root = _times(self._raw, root)
        return beta, np.einsum("ijg,ijg->ig", root, root) + of_mean

    def _reasons(self, rows: Array, df: Array, candidates: Array, kept: Array) -> Array:
        """Why each group has no model, or else FITTED."""
        small, lost = rows < 2, np.zeros(len(rows), bool)
        if not self._settings.penalized:
            lost = ~kept[self._required].all(axis=0)
            small = (df < 1) | (lost & (rows <= candidates.sum(axis=0) + self._settings.intercept))
        reasons: Array = np.select([small, lost], [TOO_SMALL, DEGENERATE], FITTED)
        return reasons

    def _present(self, means: Array) -> Array:
        """Which terms of the basis each group has: all but those of the levels that it lacks."""
        present, terms = np.ones(means.shape, bool), self._terms
        for block in terms.design.blocks:
            present[terms.span(block)] = means[terms.span(block._replace(multiplier=0))] > 0
        return present

    def _candidates(self, present: Array) -> Array:
        """A group that lacks a reference level takes its own first level as the reference."""
        candidates, terms = present.copy(), self._terms
        for block in terms.wanted_blocks:
            if len(terms.design.factors[block.factor]) == 1 and terms.contrasted(block):
                levels = candidates[terms.span(block)]
                lacking = np.flatnonzero(~levels[terms.references[block.factor]])
                levels[levels[:, lacking].argmax(axis=0), lacking] = False
        among_slopes: Array = candidates[self._slopes]
        return among_slopes


def _times(matrix: Array, stack: Array) -> Array:
    """The product of one matrix with each group's."""
    product: Array = np.tensordot(matrix, stack, 1)
    return product


def _diagonal(stack: Array) -> Array:
    """A view of the diagonal of each group's matrix."""
    diagonal: Array = np.einsum("iig->ig", stack)
    return diagonal


def _pooled_figures(table: Array, mse: Array, space: Space) -> Figures:
    """Over the rows of all the groups that have a model."""
    fitted = ~np.isnan(mse)
    weight = table[fitted, WEIGHT]
    means, squares = (table[fitted, at] for at in columns_of(space.design.target, space.size))
    between = np.average((means - np.average(means, weights=weight)) ** 2, weights=weight)
    variance = float(between + squares.sum() / weight.sum())
    return squared_figures(float(np.average(mse[fitted], weights=weight)), variance)


def fit_of_group(fit: Fit, group: int) -> Fit:
    """The ordinary fit on one group's rows, from the sums in the state."""
    whole, shift, terms = fit.predictor.recipe, fit.predictor.shift, fit.terms
    design, own = Design(whole.replace(by=())), fit.private_state["comoments"][group]
    means, comoments = (part[..., 0] for part in unpacked(own[None], terms.size))
    comoments[0, 0] = own[WEIGHT]
    others = np.arange(1, terms.size)
    uncentre = ChangeOfBasis(others, 0 * others, doubled(means[1:]))
    matrix = uncentre.convert_products(doubled(comoments))

    plain = {b.factor: terms.span(b) for b in design.blocks if not b.multiplier}
    present = {factor: np.flatnonzero(means[span] > 0) for factor, span in plain.items()}
    places = [
        np.arange(design.width),
        *(terms.span(b).start + present[b.factor] for b in design.blocks),
    ]
    levels = [
        own.at(present[f]) if f in present else own
        for f, own in enumerate(fit.predictor.levels[: len(design.factors)])
    ]
    matrix = submatrix(matrix, np.concatenate(places))
    gram = Gram.from_matrix(design, design.sizes(levels), shift, matrix, FAST_ERROR)

    moments, tally = Moments(0), Tally()
    moments.restore(fit.private_state["moments"])
    columns = [*range(1, len(whole.numbers) + 1), design.target]
    moments.weight, moments.mean = float(own[WEIGHT]), means[columns] + shift
    moments.squares = comoments.diagonal()[columns]
    ends = moments.low, moments.high  # Those of all the groups, as a group's own are not kept.
    moments.low, moments.high = np.where(moments.squares > 0, ends, moments.mean)
    tally.rows, tally.log_weight = int(own[ROWS]), float(own[LOG_WEIGHT])
    named = fit.settings.reference.items()
    reference = {name: label for name, label in named if any(label in own for own in levels)}
    settings = fit.settings.replace(by=(), reference=reference, holdout=0.0, holdout_where=None)
    sums = Sums(levels, gram, moments, tally)
    return least_squares_fit(sums, solve(sums, settings)).replace(passes=fit.passes)
