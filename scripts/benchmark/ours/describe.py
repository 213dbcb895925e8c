"""Describing the columns that a fit would read."""

import streamreg

from ..job import Job


def describe(job: Job, with_target: bool = False) -> None:
    streamreg.describe(job.path, features=job.columns, target=job.target if with_target else None)
