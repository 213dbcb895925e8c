"""HTML and SVG in which text is always text, and a fit as HTML."""

from collections.abc import Iterable, Sequence
from html import escape

from streamreg.errors import printable
from streamreg.fitted.record import Fit
from streamreg.fitted.summary import coefficient_cells, figure_lines, remarks, size_line, title

_NOTEBOOK_TERMS = 60


class Markup(str):
    """Tags that `tag` has built. Any other string is escaped."""


def tag(name: str, *children: str | Iterable[str], **attributes: object) -> Markup:
    """An element. In an attribute's name, _ stands for a hyphen, and a final one is dropped."""
    written = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{_text(_rounded(value))}"'
        for key, value in attributes.items()
        if value is not None
    )
    return Markup(f"<{name}{written}>{joined(*children)}</{name}>")


def joined(*children: str | Iterable[str]) -> Markup:
    parts = (part for child in children for part in ([child] if isinstance(child, str) else child))
    return Markup("".join(part if isinstance(part, Markup) else _text(part) for part in parts))


def table(cells: Sequence[Sequence[str]], **attributes: object) -> Markup:
    """The first row is the header."""
    header, *rows = cells
    body = (tag("tr", (tag("td", cell) for cell in row)) for row in rows)
    head = tag("tr", (tag("th", cell) for cell in header))
    return tag("table", tag("thead", head), tag("tbody", body), **attributes)


def notebook_html(fit: Fit) -> Markup:
    """Unstyled, so that it takes the notebook's theme. There, $ would begin a formula."""
    cells = coefficient_cells(fit)
    more = len(cells) - 1 - _NOTEBOOK_TERMS
    lines = [f"{more:,} more terms are in table()."] * (more > 0)
    return tag(
        "div",
        tag("p", tag("strong", title(fit)), f": {size_line(fit)}"),
        table(cells[: _NOTEBOOK_TERMS + 1]),
        tag("ul", (tag("li", line) for line in [*lines, *figure_lines(fit), *remarks(fit)])),
        class_="tex2jax_ignore mathjax_ignore",
    )


def _rounded(value: object) -> str:
    return f"{value:.1f}" if isinstance(value, float) else str(value)


def _text(text: str) -> str:
    return escape(printable(text))
