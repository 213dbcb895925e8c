"""A penalty on the products of a column that lies far from zero."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import streamreg

RANDOM = np.random.default_rng(0)
NEAR = RANDOM.normal(size=400)
COUNTS = RANDOM.poisson(np.exp(1 + 0.3 * NEAR - 0.2 * NEAR**2)).astype(float)


def fitted(centre, y=COUNTS, **options):
    model = streamreg.fit({"x": centre + NEAR}, y, degree=2, **{"penalty": "ridge"} | options)
    return model, model.predict({"x": centre + NEAR})


def ridge(centre, alpha, counts=False):
    """The predictions, by Newton's method on the powers of x − centre, where nothing cancels."""
    near = centre + NEAR - centre
    x, theta = np.vander(near, 3, increasing=True), np.zeros(3)
    sd = np.array([[near.std()], [(near * (near + 2 * centre)).std()]])
    standardized = sd * [[0, 1, -2 * centre], [0, 0, 1]]
    penalty = alpha * len(x) * standardized.T @ standardized
    for _ in range(30):
        mean = np.exp(x @ theta) if counts else x @ theta
        hessian = x.T * (mean if counts else 1) @ x + penalty
        theta -= np.linalg.solve(hessian, x.T @ (mean - COUNTS) + penalty @ theta)
    return mean


@pytest.mark.parametrize("centre", [2000, 1e6, 1e9])
@pytest.mark.parametrize("alpha", [0.1, 1e-12, 1e-20])
@pytest.mark.parametrize("large", [False, True])
def test_a_ridge_is_exact_however_weak(centre, alpha, large, request):
    if large:
        request.getfixturevalue("as_if_large")
    model, predicted = fitted(centre, alpha=alpha)
    assert (model.converged, model.notes) == (True, [])
    assert_allclose(predicted, ridge(centre, alpha), 1e-7)


@pytest.mark.parametrize("alpha", [0.1, 1e-6])
def test_newtons_method_keeps_its_digits(alpha):
    model, predicted = fitted(1e9, alpha=alpha, loss="poisson")
    assert (model.converged, model.notes) == (True, [])
    assert_allclose(predicted, ridge(1e9, alpha, counts=True), 1e-7)


@pytest.mark.parametrize("loss", ["multinomial", "absolute", "huber"])
@pytest.mark.parametrize("options", [{"alpha": 0.01}, {"penalty": "lasso", "alpha": 0.05}])
def test_a_strong_penalty_gives_the_same_fit_at_any_distance(loss, options):
    y = COUNTS.clip(1, 3) if loss == "multinomial" else COUNTS + np.sin(np.arange(400))
    far, predicted = fitted(1e9, y, loss=loss, **options)
    near, expected = fitted(1e5, y, loss=loss, **options)
    assert far.converged
    assert_allclose(predicted, expected, atol=1e-3)
    assert list(far.coef.values()).count(0) == list(near.coef.values()).count(0)


@pytest.mark.parametrize(
    "options",
    [
        {"penalty": "lasso", "alpha": 1e-12},
        {"loss": "poisson", "alpha": 1e-20},
        {"solver": "batch", "alpha": 1e-20},
        {"solver": "sgd", "alpha": 0.1},
    ],
)
def test_a_fit_that_cannot_resolve_the_products_says_so(options):
    model, _ = fitted(1e9, **options)
    assert not model.converged
    assert "products apart: x. Subtract" in model.summary()
    assert fitted(0, **options)[0].converged


@pytest.mark.parametrize("distance", [1e-5, 1e-6, 1e-7, 1e-8, 1e-10])
@pytest.mark.parametrize("alpha", [1e-13, 1e-16])
def test_a_weak_lasso_on_terms_that_are_alike_is_right_or_says_so(distance, alpha):
    apart, noise = np.random.default_rng(1).normal(size=(2, 400))
    x, y = {"a": NEAR, "b": NEAR + distance * apart}, NEAR + apart + 0.1 * noise
    model = streamreg.fit(x, y, penalty="lasso", alpha=alpha)
    assert model.converged == (distance >= 1e-6)
    if model.converged:
        assert_allclose(model.predict(x), streamreg.fit(x, y).predict(x), atol=5e-3)
    else:
        assert "too alike" in model.summary()


@pytest.mark.parametrize("alpha", [1e-9, 1e-16])
def test_a_weak_lasso_converges_on_an_exact_fit_with_a_repeated_term(alpha):
    model = streamreg.fit({"a": NEAR, "b": NEAR}, 3 * NEAR, penalty="lasso", alpha=alpha)
    assert model.converged
    assert_allclose(model.coef["a"] + model.coef["b"], 3)


def test_updates_and_merges_say_so_too():
    options = {"penalty": "lasso", "alpha": 1e-12}
    model, other = fitted(1e9, **options)[0], fitted(1e9, COUNTS + 1, **options)[0]
    for whole in model.update({"x": 1e9 + NEAR}, COUNTS + 1), streamreg.merge([model, other]):
        assert not whole.converged
        assert "products apart: x. Subtract" in whole.summary()
