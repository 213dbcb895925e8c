"""Vowpal Wabbit."""

from ...job import Facts, Job
from .. import vowpal


def epoch(job: Job) -> Facts:
    return vowpal.progressive_log_loss(job, job.settings["hash_bits"])
