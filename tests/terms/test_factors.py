"""A new kind of term is one class, which every solver and the online learner then take."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import streamreg
from streamreg.sources.values import as_floats
from streamreg.terms import recipe
from streamreg.terms.factors import Factor


class Hinge(Factor, frozen=True):
    """A line that may bend at five."""

    @property
    def inputs(self):
        return "x", "bend"

    def read(self, cells):
        x = as_floats(cells.get(self.column))
        return [x, np.maximum(x - 5, 0)]


class Band(Factor, frozen=True):
    """A number, cut into levels."""

    gives = "labels"

    @property
    def inputs(self):
        return ("band",)

    def read(self, cells):
        return [pl.Series(np.floor(as_floats(cells.get(self.column))))]


NEW = {"target": "y", "features": ["x", "g", "w"], "interact": "x*g"}
DERIVED = {
    "target": "y",
    "derive": {"bend": "greatest(x - 5, 0)", "band": "floor(w)"},
    "features": ["x", "bend", "g", "band"],
    "categorical": "band",
    "interact": ["x*g", "bend*g"],
}


@pytest.fixture
def use_new_kinds(monkeypatch):
    usual = recipe.factors_of
    new = {"x": Hinge("x"), "w": Band("w")}
    return lambda: monkeypatch.setattr(recipe, "factors_of", lambda *given: usual(*given) | new)


@pytest.mark.parametrize("options", [{"se": "robust"}, {"loss": "huber"}, {"solver": "minibatch"}])
def test_a_fit(table, options, use_new_kinds):
    table = table.with_columns(x=pl.when(pl.int_range(pl.len()) != 7).then("x"))
    expected = streamreg.fit(table, **DERIVED, **options)
    predictions = expected.predict(table)
    use_new_kinds()
    model = streamreg.fit(table, **NEW, **options)
    assert model.coef == pytest.approx(expected.coef)
    assert model.missing == {"x": 1}
    assert_allclose(model.predict(table), predictions)


@pytest.mark.parametrize("solver", ["exact", "sgd"])
def test_a_learner(table, solver, use_new_kinds):
    (expected := streamreg.OnlineRegressor(solver=solver, **DERIVED)).learn_many(table)
    use_new_kinds()
    learner = streamreg.OnlineRegressor(solver=solver, **NEW)
    learner.learn_many(table[:-3])
    for record in table[-3:].to_dicts():
        learner.learn_one(record)
    assert learner.coef == pytest.approx(expected.coef)
