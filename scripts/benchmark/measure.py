"""Run a case's contenders in turn, each time in a fresh process, and take medians."""

import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path

from . import accuracy
from .case import Case
from .data.dataset import Store, read_into_page_cache
from .job import Facts

ROOT = Path(__file__).parents[2]
ALLOWANCE = 20.0  # seconds for one contender in one case: a repeat that would exceed it is left out
TIMEOUT = 900.0
VARYING = ("seconds", "total", "peak_mb", "added_mb")


class ContenderError(Exception):
    """A contender gave no result."""


class TooSlowError(ContenderError):
    """It was stopped before it had one."""


@dataclass
class Outcome:
    results: dict[str, Facts] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    stopped: list[str] = field(default_factory=list)  # The peers that failed by being too slow.


def measure(case: Case, store: Store, repeats: int, only_ours: bool, patience: float) -> Outcome:
    outcome = Outcome()
    runs = {label: [] for label, entry in case.contenders.items() if entry.ours or not only_ours}
    for _ in range(repeats if case.timed else 1):
        for label, done in runs.items():
            if label not in outcome.failures and _has_time_for_more(done):
                try:
                    done.append(_run(case, label, store, patience))
                except ContenderError as error:
                    outcome.failures[label] = str(error)
                    if isinstance(error, TooSlowError) and not case.contenders[label].ours:
                        outcome.stopped.append(label)

    for label, done in runs.items():
        if label not in outcome.failures:
            job = store.job(case.data_of(label), case.settings)
            facts = {"rows": job.rows, "runs": len(done)} | done[0]
            facts |= {name: statistics.median(run[name] for run in done) for name in VARYING}
            if facts.get("approximate"):
                facts["excess"] = accuracy.excess(job, facts["coef"])
            outcome.results[label] = facts
    return outcome


def _has_time_for_more(done: list[Facts]) -> bool:
    return not done or (len(done) + 1) * done[-1]["wall"] <= ALLOWANCE


def _run(case: Case, label: str, store: Store, patience: float) -> Facts:
    contender, data = case.contenders[label], case.data_of(label)
    job = store.job(data, case.settings)
    read_into_page_cache(Path(job.path))
    order = {
        "function": contender.function,
        "options": contender.options,
        "job": asdict(job),
        "warm_up": asdict(store.warm_up(data, case.settings)) if case.warm_up else None,
    }
    if contender.first_run:
        with tempfile.TemporaryDirectory() as empty:
            return _spawn(order, Path(empty))

    # Compiling happens once after an install, so a run that had to compile is made again.
    compiled = store.folder / "compiled"
    start = time.time()
    facts = _spawn(order, compiled, TIMEOUT if contender.ours else patience)
    if contender.ours and any(path.stat().st_mtime > start for path in compiled.rglob("*.nbc")):
        return _spawn(order, compiled)
    return facts


def _spawn(order: Facts, compiled: Path, timeout: float = TIMEOUT) -> Facts:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "order.json").write_text(json.dumps(order))
        start = time.perf_counter()
        with subprocess.Popen(
            [sys.executable, "-m", f"{__package__}.child", folder],
            cwd=ROOT,
            env=os.environ | {"NUMBA_CACHE_DIR": str(compiled)},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
            process_group=0,  # So that stopping it also stops any program that it started.
        ) as child:
            try:
                stderr = child.communicate(timeout=timeout)[1]
            except subprocess.TimeoutExpired:
                raise TooSlowError(f"no result after {timeout:.0f} s") from None
            finally:
                if child.poll() is None:
                    os.killpg(child.pid, signal.SIGKILL)
        wall = time.perf_counter() - start
        answer = Path(folder, "facts.json")
        if child.returncode or not answer.exists():
            last_words = " ".join(stderr.strip().splitlines()[-1:])
            raise ContenderError(f"exit status {child.returncode}: {last_words}")
        facts = json.loads(answer.read_text())
    says_compiling = "compil" in stderr.lower()
    return facts | {
        "wall": wall,
        "total": wall - facts["untimed"],
        "says_compiling": says_compiling,
    }
