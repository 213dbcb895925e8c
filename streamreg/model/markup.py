"""HTML and SVG in which text is always text, and a fit as HTML."""

from collections.abc import Iterable, Sequence
from functools import cache
from html import escape

from streamreg.errors import printable
from streamreg.model.record import Fit
from streamreg.model.selection import select
from streamreg.model.summary import (
    coefficient_cells,
    figure_lines,
    formula,
    remarks,
    size_line,
    title,
)


class Markup(str):
    """Tags that `tag` has built. Any other string is escaped."""


def tag(name: str, *children: str | Iterable[str], **attributes: object) -> Markup:
    """An element. In an attribute's name, _ stands for a hyphen, and a final one is dropped."""
    opening = name
    for key, value in attributes.items():
        if isinstance(value, float):
            opening += f' {_attribute(key)}="{value:.1f}"'
        elif value is not None:
            opening += f' {_attribute(key)}="{escape(printable(str(value)))}"'
    return Markup(f"<{opening}>{joined(*children)}</{name}>")


def joined(*children: str | Iterable[str]) -> Markup:
    parts = [_escaped(c) if isinstance(c, str) else "".join(map(_escaped, c)) for c in children]
    return Markup("".join(parts))


def table(cells: Sequence[Sequence[str]], **attributes: object) -> Markup:
    """The first row is the header."""
    header, *rows = cells
    body = (tag("tr", (tag("td", cell) for cell in row)) for row in rows)
    head = tag("tr", (tag("th", cell) for cell in header))
    return tag("table", tag("thead", head), tag("tbody", body), **attributes)


def notebook_html(fit: Fit) -> Markup:
    """Unstyled, so that it takes the notebook's theme. There, $ would begin a formula."""
    (selection,) = select([fit])
    lines = ["table() lists every term."] if selection.folded or selection.omitted else []
    return tag(
        "div",
        tag("p", tag("strong", title(fit)), f": {size_line(fit)}"),
        tag("p", tag("code", formula(fit))),
        table(coefficient_cells(fit, selection)),
        tag("ul", (tag("li", line) for line in [*lines, *figure_lines(fit), *remarks(fit)])),
        class_="tex2jax_ignore mathjax_ignore",
    )


@cache
def _attribute(keyword: str) -> str:
    return keyword.rstrip("_").replace("_", "-")


def _escaped(text: str) -> str:
    return text if isinstance(text, Markup) else escape(printable(text))
