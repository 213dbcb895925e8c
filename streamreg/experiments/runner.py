"""Running an experiment file: check, train together, rank, write."""

import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any, Literal, overload

from streamreg.api import opened
from streamreg.errors import DataError, FitError, StreamregError, UsageError
from streamreg.estimators.descent.textbook import DivergenceError
from streamreg.estimators.least_squares.ledger import ledgers_for
from streamreg.estimators.plans import plans_for
from streamreg.experiments.columns import unfit_runs
from streamreg.experiments.config import Config, load_config
from streamreg.experiments.contenders import load_contenders
from streamreg.experiments.folder import Folder, real_path
from streamreg.experiments.preview import Preview
from streamreg.experiments.provenance import Provenance
from streamreg.experiments.ranking import Ranker
from streamreg.experiments.results import Results
from streamreg.experiments.sweeps import sweeps_among
from streamreg.model.record import Descent, Fit
from streamreg.passes.driver import Driver
from streamreg.report.page import experiments_page
from streamreg.sources import open_source
from streamreg.sources.base import Source
from streamreg.storage import AnyPath, redact

Overrides = Mapping[str, Any] | None
Errors = dict[str, StreamregError]

_log = logging.getLogger("streamreg")


@overload
def run(config: AnyPath, overrides: Overrides = ..., *, dry_run: Literal[True]) -> Preview: ...
@overload
def run(
    config: AnyPath, overrides: Overrides = ..., *, dry_run: Literal[False] = ...
) -> Results: ...
def run(
    config: AnyPath, overrides: Overrides = None, *, dry_run: bool = False
) -> Results | Preview:
    """Run the experiments of a YAML file, and write their models, results and report.

    `overrides` replaces keys of the file: {"holdout": 0.1, "experiments.curved.degree": 3}.
    A run that fails is listed in the result's `failures`; if all fail, that is an error.
    With `dry_run`, nothing is fitted or written.

    >>> import pathlib, streamreg
    >>> _ = pathlib.Path("houses.csv").write_text("area,price\\n50,171\\n80,262\\n120,379\\n65,213")
    >>> _ = pathlib.Path("houses.yaml").write_text("{data: houses.csv, target: price}")
    >>> streamreg.run("houses.yaml").best.rows
    4
    """
    loaded = load_config(config, overrides or {})
    return _preview(loaded) if dry_run else _run(loaded)


def _preview(config: Config) -> Preview:
    with ExitStack() as stack:
        try:
            sources = stack.enter_context(_sources(config))
        except DataError as error:  # A file can be checked on a machine that lacks its data.
            _log.warning("The columns were not checked: %s", error)
            return Preview(config, {})
        Folder(config).check(_paths(*sources))
        errors = unfit_runs(config.runs, *sources) | load_contenders(config.contenders)[1]
        return Preview(config, _reasons(config, errors))


def _run(config: Config) -> Results:
    provenance, folder = Provenance(config), Folder(config)
    saved, errors = load_contenders(config.contenders)
    purpose: list[Any] = [[run.name, run.settings.record()] for run in config.runs]
    purpose += [[name, fit.digest, config.scoring.record()] for name, fit in saved.items()]
    with (
        _sources(config) as (source, test),
        Driver([source, test] if test else [source], config.settings, purpose) as driver,
    ):
        folder.check(_paths(source, test))
        errors |= unfit_runs(config.runs, source, test)
        runs = [run for run in config.runs if run.name not in errors]
        if not runs and not saved:
            raise _all_failed(errors)
        for name in errors:
            _log.warning("%s cannot run; the others go on.", name)
        provenance.lap("checking")

        all_settings, fits = [run.settings for run in runs], dict[str, Fit]()
        ledgers = ledgers_for(source, all_settings)
        outcomes = driver.run_together(plans_for(source, all_settings, driver.spool_file))
        for run, ledger, outcome in zip(runs, ledgers, outcomes, strict=True):
            if isinstance(outcome, Fit):
                fits[run.name] = ledger.kept_in(outcome)
            else:
                errors[run.name] = outcome
        provenance.lap("training")

        rankings, unscored = Ranker(source, test, driver, saved, config.scoring).rank(fits)
        errors |= unscored
        if not rankings:
            raise _all_failed(errors)
        failures = _reasons(config, errors)
        results = Results(config, rankings, failures, driver.passes)
        provenance.lap("scoring")

        title = os.path.basename(redact(config.path))
        report = experiments_page(
            title, _about(config), rankings, failures, _diverged(errors), sweeps_among(config.runs)
        )
        provenance.lap("reporting")
        folder.save(results, report, provenance.record(results))
    return results


@contextmanager
def _sources(config: Config) -> Iterator[tuple[Source, Source | None]]:
    settings = config.settings
    if all(run.settings.features is not None for run in config.runs):
        settings = settings.replace(features=())  # So that every partition key is offered.
    with ExitStack() as stack:
        source = stack.enter_context(opened(config.data, settings, config.given))
        test = None
        if config.test:
            test = stack.enter_context(open_source(config.test, settings.replace(features=())))
            trained = set(map(real_path, source.paths))
            for path in test.paths:
                if real_path(path) in trained:
                    raise UsageError(f"{redact(path)} is in both data and test.", "test")
        yield source, test


def _paths(source: Source, test: Source | None) -> list[str]:
    return [*source.paths, *(test.paths if test else ())]


def _reasons(config: Config, errors: Errors) -> dict[str, str]:
    return {name: str(errors[name]) for name in config.names if name in errors}


def _diverged(errors: Errors) -> dict[str, Descent]:
    found = {name: error for name, error in errors.items() if isinstance(error, DivergenceError)}
    return {name: error.history for name, error in found.items() if error.history}


def _all_failed(errors: Errors) -> StreamregError:
    if len(set(map(str, errors.values()))) == 1:
        return next(iter(errors.values()))
    return FitError("\n".join(["Every run failed.", *(f"{n}: {e}" for n, e in errors.items())]))


def _about(config: Config) -> str:
    """Where the rows came from, without the folders above: a report is passed around."""

    def shown(paths: list[str]) -> str:
        return ", ".join("/".join(redact(path).split("/")[-2:]) for path in paths)

    tested = f", tested on {shown(config.test)}" if config.test else ""
    return f"Trained on {shown(config.data)}{tested}"
