"""A panel's model in the words that fixest and its followers share."""

from ..job import Job


def formula(job: Job) -> str:
    return f"{job.target} ~ {' + '.join(job.numbers)} | {' + '.join(job.settings['absorb'])}"


def is_poisson(job: Job) -> bool:
    return job.settings.get("loss") == "poisson"
