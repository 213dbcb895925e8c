import pytest

import streamreg
from streamreg.model.comparison import compare
from streamreg.passes.driver import Driver
from streamreg.sources import open_source


@pytest.mark.parametrize(
    ("target", "variants"),
    [
        ("z", [{}, {"offset": "w"}, {"offset": "2 * w"}, {"offset": "w", "loss": "gamma"}]),
        ("y", [{"spline": {"x": [0, 4, 9]}}, {"spline": {"x": [2, 6, 8]}}, {}]),
        ("won", [{"loss": "logistic"}, {"loss": "logistic", "degree": 2}, {"loss": "multinomial"}]),
        ("g", [{"loss": "multinomial"}, {"loss": "multinomial", "features": ["x", "y"]}]),
    ],
)
def test_fits_scored_together_get_the_metrics_that_they_get_alone(table, target, variants):
    models = [streamreg.fit(table, **{"target": target, "features": "x"} | own) for own in variants]
    settings = models[0].settings
    with open_source(table, settings) as source, Driver([source], settings) as driver:
        board = driver.run(compare(source, [(one.record, one.settings) for one in models], "all"))
    for at, model in enumerate(models):
        assert board.shared(at).figures() == pytest.approx(model.evaluate(table), abs=1e-12)
