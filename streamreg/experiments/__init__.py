"""From a YAML file to runs, and from runs to ranked results."""

from streamreg.experiments.preview import Preview
from streamreg.experiments.results import Results
from streamreg.experiments.runner import run

__all__ = ["Preview", "Results", "run"]
