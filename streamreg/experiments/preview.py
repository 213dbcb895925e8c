"""What a dry run shows: the runs, and the passes that they will take."""

from dataclasses import dataclass
from typing import Any

from streamreg.errors import printable
from streamreg.estimators.covariance import needs_sandwich
from streamreg.estimators.descent.textbook import DEFAULT_EPOCHS
from streamreg.experiments.config import Config
from streamreg.experiments.results import spelled, varied_settings
from streamreg.model.formatting import aligned, count_of
from streamreg.settings import Settings
from streamreg.storage import redact


@dataclass(frozen=True, repr=False)
class Preview:
    config: Config
    failures: dict[str, str]  # The runs that the data's columns do not allow.

    @property
    def runs(self) -> dict[str, Settings]:
        return {run.name: run.settings for run in self.config.runs}

    @property
    def passes(self) -> int:
        """The fewest that all the runs will take together, with the one that scores them."""
        return max((_passes(settings)[0] for settings in self.runs.values()), default=0) + 1

    def result(self) -> dict[str, Any]:
        """What `--json` prints."""
        runs = {name: settings.record() for name, settings in self.runs.items()}
        runs |= {one.name: {"model": redact(one.path)} for one in self.config.contenders}
        return {"runs": runs, "failures": self.failures, "passes": self.passes}

    def summary(self) -> str:
        varied, runs = varied_settings(self.runs.values()), self.runs
        passes = [_passes(settings) for settings in runs.values()]
        counts = [f"{fewest}+" if more else str(fewest) for fewest, more in passes]
        saved = [(one.name, "0") for one in self.config.contenders]
        lines = aligned([("run", "training passes"), *zip(runs, counts, strict=True), *saved])
        for at, contender in enumerate(self.config.contenders, 1 + len(runs)):
            lines[at] += f"  model: {redact(contender.path)}"
        for at, settings in enumerate(runs.values(), 1):
            own = [f"{key}: {spelled(v)}" for key, v in settings.record().items() if key in varied]
            lines[at] = f"{lines[at]}  {'; '.join(own)}".rstrip()
        lines += [
            "",
            f"{count_of(len(runs) + len(saved), 'run')} in {self.passes} passes or more: "
            f"{self.passes - 1} shared in training, and 1 to score them.",
            *(f"+ {more}" for more in dict.fromkeys(more for _, more in passes if more)),
            "An exact fit takes one more if it needs high precision, and one more if it shared "
            "with a run whose other columns have gaps.",
            *(f"{name} would fail: {reason}" for name, reason in self.failures.items()),
            f"Nothing was fitted. The output would go to {redact(self.config.output)}.",
        ]
        return "\n".join(map(printable, lines))

    __repr__ = summary


def _passes(settings: Settings) -> tuple[int, str | None]:
    """The fewest passes that training takes, and why it may take more."""
    first = 1 + settings.samples_cuts + (settings.missing == "mean")
    first += needs_sandwich(settings) and not settings.absorb  # That has the rows on disk already.
    if settings.solver != "exact":
        most = settings.epochs or DEFAULT_EPOCHS
        return first + 1, f"Descent takes a pass for each epoch, of {most} at most."
    if not settings.closed_form:
        return first, f"The {settings.loss} loss takes passes until it converges."
    return first, None
