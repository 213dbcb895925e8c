"""From the operators of a formula to its terms, by formulaic."""

import math
import re
from collections.abc import Callable
from typing import Any

from formulaic.errors import FormulaParsingError
from formulaic.parser import DefaultFormulaParser

from streamreg.errors import UsageError

MOST_PRODUCTS = 200_000
_COLOURS = re.compile(r"\x1b\[[\d;]*m")


def terms_of(skeleton: str, restored: Callable[[str], str]) -> list[list[str]]:
    """The symbols in each term; none in the intercept. `restored` puts the user's names back."""
    parser = DefaultFormulaParser(feature_flags=set())
    try:
        if _products_in(parser.get_ast(skeleton)) > MOST_PRODUCTS:
            raise UsageError(f"formula: it has over {MOST_PRODUCTS:,} products.", "formula")
        terms = [
            [factor.expr for factor in term.factors] for term in parser.get_terms(skeleton).root
        ]
    except UsageError:
        raise
    except (FormulaParsingError, ValueError, TypeError, StopIteration) as error:
        reason, _, place = _COLOURS.sub("", str(error)).partition("\n\n")
        place = " ".join(place.replace("⧛", " >>").replace("⧚", "<< ").split())
        message = (
            f"formula: {reason} See: {place}" if place else "formula: an operator is misplaced."
        )
        raise UsageError(restored(message), "formula") from None
    for term in (term for term in terms if term != ["1"]):
        for number in (symbol for symbol in term if symbol[0] not in "v_"):
            raise UsageError(f"formula: for arithmetic with {number}, use I().", "formula")
    return [[] if term == ["1"] else term for term in terms]


def _products_in(tree: Any) -> float:
    """At most how many products a syntax tree makes. A long sum is too deep for recursion."""
    nodes, sizes = [tree], dict[int, float]()
    for node in nodes:
        nodes += getattr(node, "args", ())
    for node in reversed(nodes):
        parts = [sizes[id(part)] for part in getattr(node, "args", ())]
        symbol = node.operator.symbol if parts else "+"
        if symbol in ("^", "**"):
            power = str(node.args[1])
            size = max(2, parts[0]) ** min(20, int(power) if power.isdecimal() else 20)
        else:
            size = max(1, sum(parts)) + (0 if symbol in "+-" else math.prod(parts))
        sizes[id(node)] = min(size, MOST_PRODUCTS + 1)
    return sizes[id(tree)]
