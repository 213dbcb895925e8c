"""Reports: a model's, and an experiment file's."""

from streamreg.report.model import write_report

__all__ = ["write_report"]
