"""The list of settings that `help()` shows for a public name."""

import inspect
import textwrap
from collections.abc import Callable, Collection, Iterator
from typing import TypeVar

from streamreg.settings.fields import FIELDS, GROUPS
from streamreg.settings.values import choices_of, description_of

Public = TypeVar("Public")


def listing(names: Collection[str]) -> Callable[[Public], Public]:
    """A decorator that ends a docstring with these settings, their defaults and their help."""

    def decorate(public: Public) -> Public:
        public.__doc__ = "\n".join([inspect.cleandoc(public.__doc__ or ""), *_lines(names)])
        return public

    return decorate


def _lines(names: Collection[str]) -> Iterator[str]:
    for group, members in GROUPS.items():
        if listed := [name for name in members if name in names]:
            yield f"\n{group} settings:"
        for name in listed:
            default = FIELDS[name].default
            line = f"{name}={default!r}" if isinstance(default, str | int | float) else name
            line += f": {description_of(name)}"
            if choices := choices_of(name):
                line += f" Takes {', '.join(map(repr, choices))}."
            yield textwrap.fill(line, 92, initial_indent=" " * 4, subsequent_indent=" " * 8)
