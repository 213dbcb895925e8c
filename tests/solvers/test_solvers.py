"""Each solver on plain arrays, against scipy, scikit-learn or exact arithmetic."""

import mpmath
import numpy as np
import pytest
import scipy.optimize
from numpy.testing import assert_allclose
from sklearn.linear_model import ElasticNet, LogisticRegression

from streamreg.solvers.interior import Operator, minimize_pinball
from streamreg.solvers.lbfgs import Curvature, lbfgs
from streamreg.solvers.newton import newton
from streamreg.solvers.orthogonal import factor_terms, orthogonalize
from streamreg.solvers.quadratic import Penalty, excess_bound, minimize_quadratic, penalty_path
from streamreg.solvers.search import Point
from streamreg.terms.change_of_basis import doubled

ROWS, TERMS = 300, 6
rng = np.random.default_rng(0)
X = rng.normal(size=(ROWS, TERMS)) + rng.normal(size=(ROWS, 1))
Y = X @ [2, -1, 0, 0, 0.5, 0] + rng.logistic(size=ROWS)
XTX, XTY, ZERO = X.T @ X / ROWS, X.T @ Y / ROWS, np.zeros(TERMS)


def penalty(alpha, lasso_share):
    return Penalty(ZERO + alpha * lasso_share, ZERO + alpha * (1 - lasso_share))


def elastic_net(alpha, lasso_share):
    if not lasso_share:
        return np.linalg.solve(XTX + alpha * np.eye(TERMS), XTY)
    return ElasticNet(alpha, l1_ratio=lasso_share, fit_intercept=False, tol=1e-14).fit(X, Y).coef_


def logistic(theta):
    yield from ()
    score = X @ theta
    chance = 1 / (1 + np.exp(-score))
    cost = np.mean(np.logaddexp(0, score) - (Y > 0) * score)
    hessian = X.T * (chance * (1 - chance)) @ X / ROWS
    return Point(theta, cost, X.T @ (chance - (Y > 0)) / ROWS, hessian)


def result(search):
    with pytest.raises(StopIteration) as stop:
        next(search)
    return stop.value.value


@pytest.mark.parametrize("share", [0.0, 0.5, 1.0])
def test_quadratic(share):
    theta, reached = minimize_quadratic(XTX, XTY, penalty(0.2, share), ZERO)
    assert reached
    assert_allclose(theta, elastic_net(0.2, share), rtol=1e-9)
    path = penalty_path(XTX, XTY, np.array([1.0, 0.2]), share)
    assert_allclose(path, [elastic_net(1.0, share), theta], atol=1e-5)

    def cost(at):
        return 0.5 * at @ XTX @ at - XTY @ at + penalty(0.2, share).value(at)

    assert excess_bound(XTX, XTY, penalty(0.2, share), theta) < 1e-20
    assert excess_bound(XTX, XTY, penalty(0.2, share), ZERO) >= cost(ZERO) - cost(theta) - 1e-12


@pytest.mark.parametrize("share", [0.0, 0.5, 1.0])
def test_newton_and_lbfgs(share):
    peer = LogisticRegression(
        C=1 / (0.02 * ROWS),
        l1_ratio=share,
        solver="saga",
        fit_intercept=False,
        tol=1e-12,
        max_iter=9999,
    )
    expected = peer.fit(X, Y > 0).coef_[0]
    outcome = result(newton(logistic, ZERO, penalty(0.02, share), 1e-15))
    assert outcome.converged
    assert_allclose(outcome.point.theta + outcome.step, expected, atol=1e-8)
    for core in (np.arange(TERMS), np.arange(2)):
        curvature = Curvature(core, XTX[np.ix_(core, core)] / 4, XTX.diagonal() / 4, False)
        start = result(logistic(ZERO))
        outcome = result(lbfgs(logistic, start, penalty(0.02, share), curvature, 1e-12, 0.0, 100))
        assert outcome.converged
        assert_allclose(outcome.point.theta, expected, atol=1e-5)


def test_lbfgs_knows_its_distance_from_a_quadratic_minimum():
    start = Point(ZERO, 0.5 * np.mean(Y**2), -XTY)
    curvature = Curvature(np.arange(TERMS), XTX, XTX.diagonal(), True)
    outcome = result(lbfgs(None, start, penalty(0, 0), curvature, 1e-4, 0.0, steps=0))
    assert not outcome.converged
    assert outcome.gap == pytest.approx(1 - np.linalg.lstsq(X, Y)[1][0] / (Y @ Y))


@pytest.mark.parametrize("quantile", [0.05, 0.5, 0.9])
def test_interior_point(quantile):
    x = Operator(lambda theta: X @ theta, lambda v: v @ X, lambda weights: X.T * weights @ X)
    above, below = np.full(ROWS, quantile), np.full(ROWS, 1 - quantile)
    theta, gap = minimize_pinball(x, Y, above, below, ZERO, penalty(0, 0), ZERO)
    dual = scipy.optimize.linprog(-Y, A_eq=X.T, b_eq=ZERO, bounds=(quantile - 1, quantile))
    assert gap == 0
    assert_allclose(theta, -dual.eqlin.marginals, rtol=1e-7)


def test_orthogonalize_keeps_its_digits_where_float64_has_none():
    powers = np.vander(np.arange(12.0), 8, increasing=True)  # Its products are exact in float64.
    columns = np.column_stack([powers, np.arange(12) % 3])
    gram = columns.T @ columns
    factor = orthogonalize(doubled(gram), np.zeros(9), np.zeros(9))
    with mpmath.workdps(60):
        expected = mpmath.lu_solve(mpmath.matrix(gram[:-1, :-1]), mpmath.matrix(gram[:-1, -1]))
    assert_allclose(-factor.combinations[0, -1, :-1], np.array(list(expected), float), rtol=1e-14)


@pytest.mark.parametrize("terms", [5, 320])
def test_dependent_terms_are_found(terms):
    x = np.random.default_rng(1).integers(-9, 9, (1000, terms)).astype(float)
    x[:, 3] = x[:, 0] - 2 * x[:, 2]
    factor = factor_terms(doubled(x.T @ x), 1e-24)
    assert np.flatnonzero(~factor.kept[:-1]).tolist() == [3]
    assert_allclose(factor.combinations[0, 3, :4], [-1, 0, 2, 1], atol=1e-14)
    whitened = x @ factor.root()[:-1]
    assert_allclose(whitened.T @ whitened, np.eye(terms - 1), atol=1e-12)
