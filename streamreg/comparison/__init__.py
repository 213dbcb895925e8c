"""Scoring many fits in one pass, on the rows that all of them can predict."""

from streamreg.comparison.panel import meaning
from streamreg.comparison.scoreboard import Scoreboard, compare

__all__ = ["Scoreboard", "compare", "meaning"]
