"""The columns of a fit with instruments or absorbed effects, and the record of its estimate."""

import math
from dataclasses import replace

import numpy as np

from streamreg.estimators.assembly import assemble
from streamreg.estimators.covariance import (
    NO_DEGREES_OF_FREEDOM,
    Filling,
    as_exact,
    factored,
    with_errors,
)
from streamreg.estimators.least_squares.two_stage import (
    ENDOGENOUS,
    EXOGENOUS,
    INSTRUMENT,
    TARGET,
    Estimate,
)
from streamreg.estimators.task import Task
from streamreg.families import Figures
from streamreg.kernels.compiler import Array
from streamreg.model.formatting import listed, number
from streamreg.model.record import Fit
from streamreg.passes.accumulators.statistics import Moments, Tally
from streamreg.terms.design import Design
from streamreg.terms.levels import Levels
from streamreg.terms.names import Terms
from streamreg.terms.space import Space

_ABSENT = -1  # The role of a part of the basis that is no column.
_WEAK_F = 10  # The rule of thumb of Staiger and Stock (1997).


class Columns:
    """Rows are read by the task's design, which has the instruments among its terms.

    The model has only the regressors. `places` says where each column is in the design's basis,
    in the order of the `roles`.
    """

    def __init__(self, task: Task, levels: list[Levels]) -> None:
        self._task, design = task, task.design
        self.terms = Terms(design, levels, task.settings)
        model = Design(recipe := design.recipe.without_instruments())
        own = [levels[design.factors.index(factor)] for factor in model.factors]
        self._regressors = Terms(model, own + levels[len(design.factors) :], task.settings)
        self._model_basis = design.places_of(model, self.terms.sizes)

        role = np.full(self.terms.size, INSTRUMENT)
        role[design.target] = TARGET
        places = self._model_basis[self._regressors.places]
        for group, span in self._regressors.grouped(np.arange(len(places))):
            endogenous = recipe.is_endogenous(recipe.column_of[name] for name in group.inputs)
            role[places[span]] = ENDOGENOUS if endogenous else EXOGENOUS
        places = np.concatenate([places, np.setdiff1d(self.terms.places, places), [design.target]])
        self.places = places[np.argsort(role[places], kind="stable")]
        self.roles = role[self.places]

    def space(self, shift: Array, kept: Array | bool = True) -> Space:
        """The basis with as much of this shift as changes the result of neither stage.

        A shift adds a term's divisors to it. They must be exogenous terms that are `kept`, though
        an instrument's may also be instruments.
        """
        role = np.full(self.terms.size, _ABSENT)
        if self.terms.design.recipe.absorb:
            role[0] = EXOGENOUS
        role[self.places] = np.where(kept | (self.roles == TARGET), self.roles, _ABSENT)
        term, divisor, column = self.terms.steps.T
        harmless = (role[term] == _ABSENT) | (role[divisor] == EXOGENOUS)
        harmless |= (role[term] == INSTRUMENT) & (role[divisor] == INSTRUMENT)
        pinned = np.isin(np.arange(len(shift)), column[~harmless])
        return Space(self.terms.design, self.terms.sizes, np.where(pinned, 0.0, shift))

    def names(self, chosen: Array) -> list[str]:
        return self.terms.names_at(np.flatnonzero(np.isin(self.terms.places, self.places[chosen])))

    def in_basis(self, by_column: Array) -> Array:
        by_place = np.zeros((self.terms.size, *by_column.shape[1:]))
        by_place[self.places] = by_column
        return by_place

    def record(
        self,
        found: Estimate,
        space: Space,
        beta: Array,
        tally: Tally,
        moments: Moments,
        level_weights: Array,
        metrics: Figures,
    ) -> Fit:
        """The fit without its errors. The arguments are of the task's design."""
        terms, basis = self._regressors, self._model_basis
        numbers = [*range(len(terms.design.recipe.numbers)), -1]
        own = replace(space, design=terms.design, sizes=terms.sizes, shift=space.shift[numbers])
        kept = np.isin(basis[terms.places], self.places[found.kept])
        weights = level_weights[basis[terms.design.width :] - space.design.width]
        moments, loss = moments.select(numbers), self._task.loss
        fit = assemble(terms, kept, own, beta[basis], loss, tally, moments, weights, metrics)
        if idle := self.names((self.roles == INSTRUMENT) & ~found.kept):
            return fit.noting(f"Instruments left out, as other terms give them: {listed(idle)}.")
        return fit

    def with_inference(self, fit: Fit, found: Estimate, df: int, meat: Filling | None) -> Fit:
        """`meat` is in the estimate's directions. Without one, the errors are classical."""
        if df <= 0:
            return fit.noting(NO_DEGREES_OF_FREEDOM)
        root, variance = self.in_basis(found.root)[self._model_basis], 1.0
        if quadratic := self._task.loss.quadratic:
            variance = found.residual_squares / df
            fit = fit.replace(statistics=fit.statistics | {"residual_sd": math.sqrt(variance)})
            fit = self._with_first_stage(as_exact(fit, df) if found.exact else fit, found, df)
        classical = variance * np.eye(root.shape[1])
        meat = meat or Filling(classical, "classical", df if quadratic else None)
        return with_errors(fit, factored(root, meat.matrix), meat.method, meat.df, meat.rank)

    def _with_first_stage(self, fit: Fit, found: Estimate, df: int) -> Fit:
        instruments = np.count_nonzero(found.kept & (self.roles == INSTRUMENT))
        df += len(found.explained) - int(instruments)
        if not found.unexplained.any() or df <= 0:
            return fit
        with np.errstate(divide="ignore"):
            f = (found.explained / instruments) / (found.unexplained / df)
        fit = fit.replace(statistics=fit.statistics | {"first_stage_f": float(f.min())})
        if f.min() >= _WEAK_F:
            return fit
        weak = found.kept & (self.roles == ENDOGENOUS)
        weak[weak] = f < _WEAK_F
        return fit.noting(
            f"The instruments are weak for {listed(self.names(weak))}: the first-stage F is "
            f"{number(f.min(), 3)}, and under {_WEAK_F} the estimates and their errors can mislead."
        )
