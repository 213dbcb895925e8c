"""The settings as typed keywords. scripts/write_keywords.py writes this file from `fields`."""

from collections.abc import Collection, Mapping, Sequence
from os import PathLike
from typing import Any, Literal, TypedDict

from streamreg.settings.losses import LossName

OneOrMore = str | float | Collection[str | float]


class _Reading(TypedDict, total=False):
    format: Literal["csv", "parquet", "ndjson", "ipc", "svmlight"] | None
    header: bool | None
    separator: str | None
    decimal: Literal[".", ","] | None
    encoding: str | None
    na_values: OneOrMore | None
    date_format: str | None
    memory: str | None


class _Learning(_Reading, total=False):
    target: str | None
    features: OneOrMore | None
    exclude: OneOrMore | None
    categorical: OneOrMore | None
    reference: Mapping[str, object] | None
    weights: str | None
    intercept: bool | None
    formula: str | None
    degree: int | Mapping[str, int] | None
    spline: Mapping[str, object] | None
    bins: Mapping[str, object] | None
    interact: str | Collection[str | Sequence[str]] | None
    hash_bits: int | None
    derive: Mapping[str, object] | None
    missing: Literal["drop", "error", "mean"] | None
    loss: LossName | None
    quantile: float | None
    huber_delta: float | None
    tweedie_power: float | None
    offset: str | None
    positive: str | float | None
    solver: Literal["exact", "batch", "minibatch", "sgd"] | None


class LaterDataKeywords(_Reading, total=False):
    unseen: Literal["skip", "average"] | None
    where: str | None
    query: str | None
    threads: int | None
    chunk_rows: int | None
    scheduler: Any | None
    checkpoint: str | PathLike[str] | None


class OnlineKeywords(_Learning, total=False):
    id: str | None
    time: str | None
    label_wait: float | str | None
    default_label: str | float | None
    half_life: float | str | None


class FitKeywords(_Learning, LaterDataKeywords, total=False):
    absorb: OneOrMore | None
    endogenous: OneOrMore | None
    instruments: OneOrMore | None
    holdout: float | None
    holdout_where: str | None
    split_by: str | None
    seed: int | None
    penalty: Literal["none", "ridge", "lasso", "elasticnet"] | None
    alpha: float | Literal["cv"] | None
    l1_ratio: float | None
    folds: int | None
    precision: Literal["auto", "high"] | None
    optimizer: Literal["auto", "plain", "adagrad"] | None
    learning_rate: float | None
    schedule: Literal["constant", "inverse", "inverse_sqrt"] | None
    batch_size: int | None
    epochs: int | None
    tol: float | None
    scale: Literal["standard", "minmax", "none"] | None
    shuffle: bool | None
    se: Literal["classical", "robust"] | None
    cluster: OneOrMore | None


class DescribeKeywords(_Reading, total=False):
    target: str | None
    features: OneOrMore | None
    exclude: OneOrMore | None
    categorical: OneOrMore | None
    derive: Mapping[str, object] | None
    where: str | None
    query: str | None
    threads: int | None
    chunk_rows: int | None
