"""Write settings/keywords.py from settings/fields.py. Run it after changing a setting.

A type checker cannot derive a function's keywords from a class's fields, so it is given this copy.
"""

from collections.abc import Collection, Iterator
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from streamreg.settings import (
    DESCRIBING,
    FIELDS,
    FITTING,
    LATER_DATA,
    ONE_LABEL,
    ONLINE,
    fields,
    shape_of,
)

OUTPUT = Path(fields.__file__).with_name("keywords.py")
HEAD = '''\
"""The settings as typed keywords. scripts/write_keywords.py writes this file from `fields`."""

from collections.abc import Collection, Mapping, Sequence
from os import PathLike
from typing import Any, Literal, TypedDict

from streamreg.settings.losses import LossName

OneOrMore = str | float | Collection[str | float]
'''

# What a user may pass, where that is more than the type that is stored.
BY_SHAPE = {"list": "OneOrMore", "mapping": "Mapping[str, object]"}
BY_NAME = {
    "interact": "str | Collection[str | Sequence[str]]",
    **dict.fromkeys(ONE_LABEL, "str | float"),
    "degree": "int | Mapping[str, int]",
    "loss": "LossName",
    "checkpoint": "str | PathLike[str]",
}


def members(declared: Any) -> Iterator[str]:
    """The members of a type as source text, without annotations and None."""
    origin, parts = get_origin(declared), get_args(declared)
    if origin is Annotated:
        yield from members(parts[0])
    elif origin in (Union, UnionType):
        for part in parts:
            yield from members(part)
    elif origin is Literal:
        yield "Literal[" + ", ".join(f'"{choice}"' for choice in parts) + "]"
    elif declared is not NoneType:
        yield declared.__name__


def typed_dict(name: str, bases: str, settings: Collection[str]) -> str:
    lines = [f"\n\nclass {name}({bases}, total=False):\n"]
    for setting, field in FIELDS.items():
        if setting in settings:
            accepted = BY_NAME.get(setting) or BY_SHAPE.get(shape_of(setting))
            lines.append(f"    {setting}: {accepted or ' | '.join(members(field.type))} | None\n")
    return "".join(lines)


def source() -> str:
    fitting = set(FITTING) - {"by"}  # `fit` names it, as it decides the type of the result.
    later, online = set(LATER_DATA), set(ONLINE)
    classes = [
        typed_dict("_Reading", "TypedDict", later & online),
        typed_dict("_Learning", "_Reading", (fitting & online) - later),
        typed_dict("LaterDataKeywords", "_Reading", later - online),
        typed_dict("OnlineKeywords", "_Learning", online - fitting),
        typed_dict("FitKeywords", "_Learning, LaterDataKeywords", fitting - online - later),
        typed_dict("DescribeKeywords", "_Reading", set(DESCRIBING) - (later & online)),
    ]
    return HEAD + "".join(classes)


if __name__ == "__main__":
    OUTPUT.write_text(source(), encoding="utf-8")
