"""Every kind of fit, written out in numpy on a whole design matrix, as the manual defines it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy

POWERS = {"poisson": 1.0, "tweedie": 1.5, "gamma": 2.0}
CORNERED = ("absolute", "quantile")


def rounded_size(value, width):
    """|value| with its corner rounded over this width, and its first two derivatives."""
    size = np.hypot(value, width)
    if not width:
        return size, np.sign(value), 0 * value
    return size, value / size, width**2 / size**3


class Loss(NamedTuple):
    """Scores have a column for each class if the loss is multinomial, and otherwise just one."""

    name: str
    parameter: float = 0.0

    def predict(self, score):
        if self.name == "multinomial":
            return scipy.special.softmax(score, axis=1)
        link = {"logistic": scipy.special.expit} | dict.fromkeys(POWERS, np.exp)
        return link.get(self.name, np.asarray)(score[:, 0])

    def derivatives(self, score, y, width=0.0):
        """Each row's cost, its gradient in the scores, and its Hessian."""
        if self.name != "multinomial":
            cost, slope, curvature = self._of_one_score(score[:, 0], y, width)
            return cost, slope[:, None], curvature[:, None, None]
        chances, own = self.predict(score), np.eye(score.shape[1])[y.astype(int)]
        cost = scipy.special.logsumexp(score, axis=1) - (own * score).sum(axis=1)
        return cost, chances - own, chances[:, :, None] * (np.eye(own.shape[1]) - chances[:, None])

    def _of_one_score(self, score, y, width):
        mean, error = self.predict(score[:, None]), score - y
        match self.name:
            case "squared":
                return error**2 / 2, error, np.ones(len(y))
            case "absolute":
                return rounded_size(error, width)
            case "quantile":
                (size, sign, curvature), tilt = rounded_size(error, width), 0.5 - self.parameter
                return size / 2 + tilt * error, sign / 2 + tilt, curvature / 2
            case "huber":
                slope = error.clip(-self.parameter, self.parameter)
                return slope * (error - slope / 2), slope, 1.0 * (slope == error)
            case "logistic":
                return np.logaddexp(0, score) - y * score, mean - y, mean * (1 - mean)
            case "poisson":
                cost = scipy.special.xlogy(y, y / mean) - y + mean
            case "gamma":
                cost = y / mean - np.log(y / mean) - 1
            case "tweedie":
                cost = 2 * (y**0.5 - mean**0.5) ** 2 / mean**0.5
        power = POWERS[self.name]
        rising, falling = mean ** (2 - power), y * mean ** (1 - power)
        return cost, rising - falling, (2 - power) * rising + (power - 1) * falling


@dataclass
class Problem:
    """`theta` has a row for each column of `x`, and a column for each score."""

    loss: Loss
    x: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    offset: np.ndarray
    l1: np.ndarray
    l2: np.ndarray

    def scores(self, theta, rows=slice(None)):
        return self.x[rows] @ theta + self.offset[rows, None]

    def cost(self, theta, width=0.0):
        costs = self.loss.derivatives(self.scores(theta), self.y, width)[0]
        penalty = self.l1 @ rounded_size(theta, width)[0] + self.l2 @ theta**2 / 2
        return np.average(costs, weights=self.weights) + penalty.sum()

    def hessian(self, curvature):
        """Summed over the rows, in the order of `theta.ravel()`."""
        weighted = curvature * self.weights[:, None, None]
        blocks = [[self.x.T * own @ self.x for own in row] for row in weighted.transpose(1, 2, 0)]
        return np.transpose(blocks, (2, 0, 3, 1)).reshape(len(blocks) * self.x.shape[1], -1)

    @np.errstate(all="ignore")  # A step that overflows is shortened.
    def minimum(self, scores):
        """By Newton's method, with corners that are rounded less and less."""
        theta, total = np.zeros((self.x.shape[1], scores)), self.weights.sum()
        cornered = self.loss.name in CORNERED or self.l1.any()
        for width in np.geomspace(0.1, 1e-9, 9) if cornered else [0.0]:
            for _ in range(50):
                _, slope, curvature = self.loss.derivatives(self.scores(theta), self.y, width)
                _, sign, sharpness = rounded_size(theta, width)
                gradient = self.x.T * self.weights @ slope / total
                gradient += self.l1[:, None] * sign + self.l2[:, None] * theta
                penalty = np.diag((self.l1[:, None] * sharpness + self.l2[:, None]).ravel())
                step = inverse(self.hessian(curvature) / total + penalty) @ gradient.ravel()
                step, cost = step.reshape(theta.shape), self.cost(theta, width)
                promise = np.vdot(step, gradient)
                while promise > 1e-12 and not self.cost(theta - step, width) < cost:
                    step, promise = step / 2, promise / 2
                theta = theta - step
                if promise <= max(1e-13, 1e-3 * width):
                    break
        return theta

    def epoch(self, theta, centre, unit, sparse, rate, batch):
        """One epoch of the textbook's steps on (x − centre)/unit, whose first term is any constant.

        A `sparse` term takes its penalty in the batches that have it, in proportion to its squares.
        """
        z, weights = (self.x - centre) / unit, self.weights / self.weights.mean()
        own, squares = theta * unit[:, None], weights[:, None] * z**2
        own[0] += centre @ theta
        mass = squares.mean(axis=0)
        for start in range(0, len(z), batch):
            rows = slice(start, start + batch)
            slope = self.loss.derivatives(z[rows] @ own + self.offset[rows, None], self.y[rows])[1]
            dose = np.where(sparse, squares[rows].mean(axis=0) / mass, 1.0)[:, None] / unit[:, None]
            gradient = z[rows].T * weights[rows] @ slope / len(slope)
            own = own - rate * (gradient + dose * (self.l2 / unit)[:, None] * own)
            own = np.sign(own) * np.maximum(np.abs(own) - rate * dose * self.l1[:, None], 0)
        theta = own / unit[:, None]
        theta[0] -= centre @ theta
        return theta


def inverse(matrix):
    """A generalized one, of a symmetric matrix whose rows may differ much in scale."""
    unit = np.sqrt(np.where(matrix.diagonal() > 0, matrix.diagonal(), 1.0))
    return np.linalg.pinv(matrix / np.outer(unit, unit), 1e-12, hermitian=True) / np.outer(
        unit, unit
    )


def projected(x, instruments, weights):
    """The first stage of two-stage least squares."""
    return (
        instruments @ inverse(instruments.T * weights @ instruments) @ (instruments.T * weights @ x)
    )


def variances(problem, score, terms, errors, clusters=(), effects=()):
    """Of a fit with this many `terms`. `clusters` and absorbed `effects` are arrays of codes."""
    loss, y, weights, rows = problem.loss, problem.y, problem.weights, len(problem.y)
    _, slope, curvature = loss.derivatives(score, y)
    if loss.name == "multinomial":  # The first class is the reference.
        slope, curvature = slope[:, 1:], curvature[:, 1:, 1:]
    if errors == "classical":
        if loss.name in POWERS:
            curvature = loss.derivatives(score, loss.predict(score))[2]
        return inverse(problem.hessian(curvature)).diagonal() * dispersion(problem, score, terms)

    gradients = (problem.x[:, :, None] * (slope * weights[:, None])[:, None]).reshape(rows, -1)
    influences = gradients @ inverse(problem.hessian(curvature))
    if not clusters:
        return (influences**2).sum(axis=0) * rows / (rows - terms)
    for effect in effects:
        if any(len({*zip(effect, own, strict=True)}) == len({*effect}) for own in clusters):
            terms -= len({*effect}) - 1
    ways = [(1, own) for own in clusters]
    if len(clusters) == 2:
        ways.append((-1, clusters[0] * rows + clusters[1]))
    total = 0.0
    for sign, codes in ways:
        count = min(len({*own}) for own in (clusters if effects else [codes]))
        squares = ((dummies(codes).T @ influences) ** 2).sum(axis=0)
        total = total + sign * squares * count / (count - 1) * (rows - 1) / (rows - terms)
    return total


def dispersion(problem, score, terms):
    if problem.loss.name not in ("squared", "gamma", "tweedie"):
        return 1.0
    mean = problem.loss.predict(score)
    pearson = (problem.y - mean) ** 2 / mean ** POWERS.get(problem.loss.name, 0)
    return problem.weights @ pearson / (len(mean) - terms)


def log_likelihood(problem, score, terms):
    y, weights, mean = problem.y, problem.weights, problem.loss.predict(score)
    match problem.loss.name:
        case "squared":
            sd = np.sqrt(weights @ (y - mean) ** 2 / len(y) / weights)
            return scipy.stats.norm.logpdf(y, mean, sd).sum()
        case "poisson":
            return weights @ scipy.stats.poisson.logpmf(y, mean)
        case "gamma":
            shape = weights / dispersion(problem, score, terms)
            return scipy.stats.gamma.logpdf(y, shape, scale=mean / shape).sum()
        case "logistic" | "multinomial":
            return -weights @ problem.loss.derivatives(score, y)[0]
    return None


def dummies(codes):
    return 1.0 * (codes[:, None] == np.unique(codes))


def natural_spline(x, knots):
    """A column for each knot but the first: the natural spline that is one there, else zero."""
    curves = scipy.interpolate.CubicSpline(knots, np.eye(len(knots))[:, 1:], bc_type="natural")
    inside = x.clip(knots[0], knots[-1])
    return curves(inside) + curves(inside, 1) * (x - inside)[:, None]
