"""A loss that the package does not have, written as a file in `streamreg/families` would be."""

import numpy as np

from streamreg.families import Family
from streamreg.kernels.formulas import Formula


@Formula
def _derivatives(parameter, score, y):
    mean = np.exp(score)
    return mean - y + (y * (np.log(y) - score) if y > 0 else 0.0), mean - y, mean


@Formula
def _errors(parameter, score, y):
    mean = np.exp(score)
    return mean, (mean - y) ** 2, abs(mean - y)


class Poisson(Family, frozen=True):
    title = "Poisson regression"
    derivatives = _derivatives
    errors = _errors
    targets = "at least 0"
    limits = (0.0,)
    score_name = "log rate"
    ranked_by = "deviance"

    def accepts(self, y):
        return y >= 0

    def link(self, prediction):
        return np.log(prediction)

    def respond(self, score):
        return np.exp(score)

    def figures(self, means, target_mean, target_variance):
        return super().figures(means, target_mean, target_variance) | {
            "deviance": 2 * means[0].item()
        }
