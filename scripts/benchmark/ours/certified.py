"""Public data with known answers, from the folder that STREAMREG_REFERENCE names."""

import json
import math
import os
from collections.abc import Iterable
from pathlib import Path

import polars as pl

import streamreg

from ..job import Facts, Job
from ..targets import common_digits

PETERSEN = {
    "ols": {},
    "white": {"se": "robust"},
    "cluster_firm": {"cluster": ["firm"]},
    "cluster_year": {"cluster": ["year"]},
    "cluster_firm_year": {"cluster": ["firm", "year"]},
}


def nist(job: Job, repeated: bool = False) -> Facts:
    """The fewest correct digits in any set. Repeating a set's rows leaves its coefficients."""
    folder = _folder("nist")
    digits = {"coef": {}, "std_error": {}}
    for name, answer in json.loads((folder / "certified.json").read_text()).items():
        data = folder / f"{name}.csv"
        if repeated:
            table = pl.read_csv(data, infer_schema_length=None)
            data = job.output(f"{name}.parquet")
            copies = math.ceil(job.rows / len(table))
            table[pl.int_range(copies * len(table), eager=True) % len(table)].write_parquet(data)
        settings = {key: answer[key] for key in ("features", "degree", "intercept")}
        model = streamreg.fit(data, target="y", **settings)
        for fact, by_set in digits.items():
            values, truths = [*getattr(model, fact).values()], [*map(float, answer[fact])]
            complete = len(values) == len(truths) and None not in values
            by_set[name] = common_digits(zip(values, truths, strict=True)) if complete else 0.0
    worst = {f"{fact}_digits": min(by_set.values()) for fact, by_set in digits.items()}
    return worst | {"digits_by_set": digits}


def published(job: Job) -> Facts:
    folder = _folder("published")
    expected = json.loads((folder / "expected.json").read_text())

    def fit(name: str, **settings: object) -> streamreg.Model:
        about = expected[name]
        columns = {"target": about["target"], "features": about["features"]}
        return streamreg.fit(folder / about["file"], **columns, **settings)

    return {
        "petersen": sum(
            _misprints(fit("petersen", **PETERSEN[kind]).std_error.values(), printed)
            for kind, printed in expected["petersen"]["std_error"].items()
        ),
        "engel": sum(
            _misprints(fit("engel", loss="quantile", quantile=float(share)).coef.values(), printed)
            for share, printed in expected["engel"]["quantile_coef"].items()
        ),
    }


def _folder(name: str) -> Path:
    return Path(os.environ["STREAMREG_REFERENCE"], name)


def _misprints(values: Iterable[float], printed: list[str]) -> int:
    return sum(
        f"{value:.{len(text.partition('.')[2])}f}" != text
        for value, text in zip(values, printed, strict=True)
    )
