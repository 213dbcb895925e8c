"""Fits that are run together give what each gives alone."""

import numpy as np
import pytest

import streamreg
from streamreg.estimators.plans import plans_for
from streamreg.passes.driver import Driver
from streamreg.settings import LOSSES, Settings
from streamreg.sources import open_source
from tests.tables import trips

TABLE = trips(300).with_columns(y=1.0 + (trips(300)["won"] == "yes"))  # Any loss can fit it.


def together(table, runs):
    all_settings = [Settings.parse(run) for run in runs]
    with open_source(table, all_settings[0]) as source, Driver([source], Settings()) as driver:
        return driver.run_together(plans_for(source, all_settings, driver.spool_file))


@pytest.mark.parametrize("options", [{}, {"offset": "w / 10"}, {"offset": "w", "solver": "batch"}])
def test_losses_share_a_pass_only_where_their_rows_are_the_same(options):
    losses = [loss for loss in LOSSES if loss != "multinomial" or not options]
    runs = [{"target": "y", "features": ["x", "g"], "loss": loss} | options for loss in losses]
    for run, fit in zip(runs, together(TABLE, runs), strict=True):
        assert fit.coef == pytest.approx(streamreg.fit(TABLE, **run).coef), run


def test_a_target_is_checked_by_each_loss():
    runs = [{"target": "y", "features": "x", "loss": loss} for loss in ("huber", "gamma")]
    fit, refusal = together(TABLE.with_columns(y=np.arange(300) % 3), runs)
    assert fit.rows == 300
    assert "is not above 0" in str(refusal)
