from pathlib import Path

import numpy as np
import pytest

from streamreg import UsageError
from streamreg.settings import FIELDS, GROUPS, Settings


def test_every_setting_is_in_one_group():
    assert sorted(name for names in GROUPS.values() for name in names) == sorted(FIELDS)


def test_natural_values_are_accepted():
    given = {"target": 2015, "features": "x", "degree": np.int64(2), "interact": [("a", "b")]}
    given |= {"holdout": ".2", "checkpoint": Path("here"), "solver": "sgd", "learning_rate": "1e-3"}
    assert Settings.parse(given) == Settings(
        target="2015",
        features=("x",),
        degree=2,
        interact=("a*b",),
        holdout=0.2,
        checkpoint="here",
        solver="sgd",
        learning_rate=0.001,
        optimizer="plain",
    )


def test_columns_that_are_named_by_numbers_can_interact():
    assert Settings.parse({"interact": [(2015, 2016)]}).interact == ("2015*2016",)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"degre": 2}, "Did you mean 'degree'"),
        ({"solver": "sdg"}, "Did you mean 'sgd'"),
        ({"holdout": 1}, "holdout cannot be 1"),
        ({"holdout": "20%"}, "Use a number, written as 0.2"),
        ({"threads": "1_000"}, "Use a whole number, written as 1000"),
        ({"penalty": "ridge", "alpha": float("inf")}, "must be finite"),
        ({"alpha": 1}, "no effect without a penalty"),
        ({"solver": "sgd", "batch_size": 5}, "no effect without solver: minibatch"),
        ({"solver": "sgd", "optimizer": "auto", "learning_rate": 1}, "auto chooses its own"),
        ({"interact": "a"}, "two or more columns"),
    ],
)
def test_mistakes(given, message):
    with pytest.raises(UsageError, match=message):
        Settings.parse(given)
