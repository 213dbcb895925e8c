"""Scoring many fits in one pass, on the rows that all of them can predict."""

from streamreg.model.comparison.groups import meaning
from streamreg.model.comparison.points import SAMPLE_ROWS, Points
from streamreg.model.comparison.scoreboard import Scoreboard, compare

__all__ = ["SAMPLE_ROWS", "Points", "Scoreboard", "compare", "meaning"]
