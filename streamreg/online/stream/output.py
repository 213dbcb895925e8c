"""A stream's answers, as a line of JSON for each line of input."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec

from streamreg.errors import UsageError
from streamreg.online.stream.responder import Answer
from streamreg.settings import Settings
from streamreg.sources.base import find_column
from streamreg.sources.records import values_of
from streamreg.sources.text.delimited_lines import Parsed

_UNMATCHED = "No record is held under this id. It may have expired, or had its label already."

_encode_lines = msgspec.json.Encoder().encode_lines


class Output:
    """With `id`, the id and the target are kept too, which tells a label's line from a record's."""

    def __init__(self, settings: Settings, keep: Sequence[str]) -> None:
        roles = (settings.id, settings.target) if settings.id else ()
        added = [
            name for name in roles if name and not find_column(name, [*keep, *settings.derive])
        ]
        self.kept = list(dict.fromkeys([*added, *keep]))
        for name in self.kept:
            if name in ("prediction", "error"):
                raise UsageError(
                    f"The output has its own column {name!r}, so that one cannot be kept."
                )
        self._line: Any = None  # A struct, which is several times faster than a dict.
        with suppress(ValueError):  # msgspec cannot name a field with a quote or a backslash.
            keys = {f"field{at}": name for at, name in enumerate(["prediction", *self.kept])}
            self._line = msgspec.defstruct("Line", keys, rename=keys, gc=False)

    def lines(self, answers: list[Answer], items: list[Parsed], are_numbers: bool) -> bytes:
        records = items if are_numbers else [{} if isinstance(i, str) else i for i in items]
        columns = [values_of(records, name) for name in self.kept]
        if are_numbers and self._line:
            return _encode_lines(map(self._line, answers, *columns))
        lines = list(map(_opening, answers))
        for name, column in zip(self.kept, columns, strict=True):
            for line, value in zip(lines, column, strict=True):
                line[name] = value
        return _encode_lines(lines)


def _opening(answer: Answer) -> dict[str, Any]:
    if answer is None or isinstance(answer, str):
        return {"prediction": None, "error": answer or _UNMATCHED}
    if isinstance(answer, dict):
        likeliest = max(answer, key=answer.__getitem__, default=None)
        return {"prediction": likeliest} | {f"probability_{k}": p for k, p in answer.items()}
    return {"prediction": answer}
