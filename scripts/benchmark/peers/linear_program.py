"""Median regression as a linear program, solved exactly by HiGHS."""

import numpy as np
from scipy.optimize import linprog

from ..job import Facts, Job
from . import loading


def median(job: Job) -> Facts:
    """By the dual: min Σ|y − Xθ| = max yᵀd, where Xᵀd = 0 and −1 ≤ d ≤ 1."""
    X, y = loading.arrays(job, loading.table(job))
    terms = np.vstack([X.T, np.ones(len(y))])
    dual = linprog(-y, A_eq=terms, b_eq=np.zeros(len(terms)), bounds=(-1, 1), method="highs-ipm")
    return {"cost": {"mae": -dual.fun / len(y)}}
