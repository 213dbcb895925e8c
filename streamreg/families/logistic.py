"""Logistic regression: the score is the log-odds of the positive class."""

import math

import numpy as np

from streamreg.families.base import Family, FigureArrays, Figures, StepScale, ratio
from streamreg.kernels.compiler import Array
from streamreg.kernels.elementary import exp, log1p
from streamreg.kernels.formulas import Formula, Triple


@Formula
def _derivatives(parameter: float, score: float, y: float) -> Triple:
    # Written in the margin, so that a confident and right answer keeps its tiny cost and slope.
    sign = 2.0 * y - 1.0
    margin = sign * score
    small = exp(-abs(margin))
    likelier = 1.0 / (1.0 + small)
    wrong = small * likelier if margin > 0 else likelier
    return log1p(small) + max(-margin, 0.0), -sign * wrong, small * likelier * likelier


@Formula
def _errors(parameter: float, score: float, y: float) -> Triple:
    """The probability, and whether the row is a true positive and a predicted positive."""
    return 1.0 / (1.0 + exp(-score)), y * (score > 0), 1.0 * (score > 0)


class Classifier(Family, frozen=True):
    """It predicts probabilities, and its cost is minus the log of that of the row's own class."""

    classifies = True
    limits = (0.0, 1.0)
    score_name = "log-odds"
    ranked_by = "log_loss"
    headline = ("log_loss", "accuracy", "f1")

    def log_likelihood(self, cost: float, rows: int, log_weight: float) -> float | None:
        return -cost


class Logistic(Classifier, frozen=True):
    title = "Logistic regression"
    derivatives = _derivatives
    errors = _errors

    @property
    def step_scale(self) -> StepScale:
        return StepScale(least=4.0)  # The curvature is at most a quarter.

    def link(self, prediction: Array) -> Array:
        score: Array = np.log(prediction / (1.0 - prediction))
        return score

    def respond(self, score: Array) -> Array:
        with np.errstate(over="ignore"):
            return 1.0 / (1.0 + np.exp(-score))

    def figures(self, means: Array, target_mean: Array, target_variance: Array) -> FigureArrays:
        cost, true_positives, predicted = means
        return {
            "log_loss": cost,
            "accuracy": 1.0 - target_mean - predicted + 2.0 * true_positives,
            "precision": ratio(true_positives, predicted),
            "recall": ratio(true_positives, target_mean),
            "f1": ratio(2.0 * true_positives, predicted + target_mean),
        }

    def statistics(self, mean_cost: float, target_mean: float) -> Figures:
        entropy = -sum(share * math.log(share) for share in (target_mean, 1 - target_mean))
        return {"pseudo_r2": 1 - mean_cost / entropy}
