"""Multinomial logistic regression: a score for each class, whose softmax is its probability.

The target is the class's code. Scores, slopes and predictions have a row for each class.
"""

import numpy as np
import scipy

from streamreg.families.base import Derivatives, FigureArrays, StepScale, ratio
from streamreg.families.logistic import Classifier
from streamreg.kernels.classes import likeliest, softmax_derivatives
from streamreg.kernels.compiler import Array


class Multinomial(Classifier, frozen=True):
    title = "Multinomial logistic regression"
    per_class = True

    @property
    def step_scale(self) -> StepScale:
        return StepScale(least=2.0)  # The curvature is at most a half, in any direction.

    def link(self, prediction: Array) -> Array:
        """Against the first class."""
        score: Array = np.log(prediction / prediction[0])
        return score

    def respond(self, score: Array) -> Array:
        probabilities: Array = scipy.special.softmax(score, axis=0)
        return probabilities

    def evaluate(self, score: Array, y: Array, weights: Array) -> Derivatives:
        """The curvature is that of each score by itself: the diagonal of the row's Hessian."""
        return softmax_derivatives(score, y, weights if len(weights) else np.ones(len(y)))

    def cost_sum(self, score: Array, y: Array, weights: Array) -> float:
        return float(self.evaluate(score, y, weights)[0].sum())

    def sum_errors(self, score: Array, y: Array, weights: Array) -> Array:
        return class_weights(score, y, weights if len(weights) else np.ones(len(y))).ravel()

    def figures(self, means: Array, target_mean: Array, target_variance: Array) -> FigureArrays:
        """Precision, recall and F1 are plain means over the classes that occur or are predicted."""
        shares = means[1:].reshape(3, len(means) // 3, *means.shape[1:])
        (right, predicted, actual), classes = shares, shares.any(axis=0).sum(axis=0)

        def mean_ratio(parts: Array, wholes: Array) -> Array:
            """A share of nothing counts as zero, as in scikit-learn."""
            return ratio(ratio(parts, wholes, 0.0).sum(axis=0), classes)

        return {
            "log_loss": means[0],
            "accuracy": np.minimum(right.sum(axis=0), 1.0),
            "precision": mean_ratio(right, predicted),
            "recall": mean_ratio(right, actual),
            "f1": mean_ratio(2.0 * right, predicted + actual),
        }


def class_weights(
    score: Array, y: Array, weights: Array, groups: Array | int = 0, count: int = 1
) -> Array:
    """The weight of each class's right predictions, then of its predictions, then of its rows.

    It gives a row of those for each of `count` groups, whose codes are in `groups`.
    """
    classes, first = len(score), len(score) * np.asarray(groups, np.int64)
    predicted, actual = first + likeliest(score), first + y.astype(np.int64)
    counted = (actual, weights * (predicted == actual)), (predicted, weights), (actual, weights)
    sums = (np.bincount(codes, own, count * classes) for codes, own in counted)
    return np.hstack([own.reshape(count, classes) for own in sums])
