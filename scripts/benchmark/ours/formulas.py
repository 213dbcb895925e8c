"""Fits with formulas and splines."""

import time
from typing import Any

import streamreg
import streamreg.settings.formula  # The parser's import is left out of the time.
from streamreg.api import opened
from streamreg.estimators.knots import with_knots
from streamreg.estimators.task import Task
from streamreg.passes.driver import Driver
from streamreg.settings import Settings
from streamreg.terms.design import Design
from streamreg.terms.recipe import Recipe

from ..job import Facts, Job
from .python import facts_of


def fit(job: Job, formula: str) -> Facts:
    return facts_of(streamreg.fit(job.path, formula=formula))


def place_knots(job: Job, **given: Any) -> Facts:
    """The time to place the knots, as a share of that of the fit which is given them."""
    settings = Settings.parse(job.request | given)
    with (
        job.timed(),
        opened(job.path, settings, {}) as source,
        Driver([source], settings) as driver,
    ):
        task = Task(source, settings, Design(Recipe.plan(source, settings)), driver.spool_file)
        factors = driver.run(with_knots(task))[0].design.recipe.factors
    knots = {factor.column: factor.knots for factor in factors if factor.column in given["spline"]}
    start = time.perf_counter()
    passes = streamreg.fit(job.path, **job.request, spline=knots).passes
    return {"share": job.timing["seconds"] * passes / (time.perf_counter() - start)}
