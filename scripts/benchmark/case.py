"""A case is data, contenders and targets."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from .data.dataset import Dataset
from .targets import Target


class Contender:
    """A function under `ours/` or `peers/`, with the keywords to call it with.

    `data` replaces the case's. With `first_run`, nothing has been compiled yet.
    """

    def __init__(
        self, function: str, *, data: Dataset | None = None, first_run: bool = False, **options: Any
    ) -> None:
        self.function, self.data, self.first_run, self.options = function, data, first_run, options

    @property
    def ours(self) -> bool:
        return self.function.startswith("ours.")


def fit(**settings: Any) -> Contender:
    return Contender("ours.python.fit", **settings)


@dataclass(frozen=True)
class Case:
    name: str
    about: str
    data: Dataset
    contenders: Mapping[str, Contender]
    targets: Sequence[Target]
    settings: Mapping[str, Any] = field(default_factory=dict)  # for every contender
    warm_up: bool = True  # off when start-up is what the case measures
    needs: str | None = None  # an environment variable, without which the case is skipped

    @property
    def timed(self) -> bool:
        """Whether repeats are worth their time: accuracy and memory hardly vary."""
        return any(target.timed for target in self.targets)

    def data_of(self, label: str) -> Dataset:
        return self.contenders[label].data or self.data
