"""How `interact` writes a product: a*b*c, with backticks around a name that has a star."""

import re
from collections.abc import Iterable

_NAME = re.compile(r"\s*`([^`]+)`\s*(?![^*])|([^*]+)")


def names_in(product: str) -> list[str]:
    return [
        quoted or bare.strip() for quoted, bare in _NAME.findall(product) if quoted or bare.strip()
    ]


def product_of(names: Iterable[str]) -> str:
    return "*".join(f"`{name}`" if "*" in name else name for name in names)
