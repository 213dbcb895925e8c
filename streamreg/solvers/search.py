"""What the iterative solvers share: evaluated points, outcomes and backtracking.

An `Evaluate` function is a generator, so that it can ask for a pass over the data; the solvers
hand its requests up without looking at them.
"""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from streamreg.kernels.compiler import Array

Value = TypeVar("Value")
Search = Generator[Any, Any, Value]


@dataclass(frozen=True)
class Point:
    """The mean loss at `theta` and its derivatives, without the penalty."""

    theta: Array
    cost: float
    gradient: Array
    hessian: Array | None = None
    details: Any = None  # Whatever else the evaluation found.


Evaluate = Callable[[Array], Search[Point]]


@dataclass(frozen=True)
class Outcome:
    """A solver has converged when its cost is within a tolerance of the minimum."""

    point: Point
    step: Array  # The step that the solver would take next.
    converged: bool
    gap: float  # Its estimate of the share of the cost that the minimum would remove.
    tolerance: float


def shorter(rise: float, slope: float) -> float:
    """The share of a failed step to try next: the minimum of the parabola through what is known.

    `slope` is the change in cost that the gradient promised, and `rise` the one that came.
    """
    if not np.isfinite(rise) or slope >= 0:
        return 0.1
    return float(np.clip(-slope / (2.0 * (rise - slope)), 1e-12, 0.5))
