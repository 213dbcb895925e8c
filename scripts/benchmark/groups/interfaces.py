"""Each feature through each interface, on 100 rows and on a large shape that nothing was tuned to.

A case's `seconds` is that of Python on the large data. `large` and `small` have every interface's.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from ..case import Case, Contender
from ..data import sparse, writers
from ..data.dataset import Dataset
from ..data.recipes import Recipe, names
from ..sizes import SMALL_COLUMNS, SMALL_ROWS, in_both_sizes
from ..targets import US, Target, agree

Draw = Callable[[np.random.Generator, np.ndarray], np.ndarray]  # A target, from a linear score.


def _classes(rng: np.random.Generator, score: np.ndarray) -> np.ndarray:
    """30 classes of equal size, or 3 in 100 rows."""
    ranks = (score + 2 * rng.normal(size=len(score))).argsort().argsort()
    return ranks * min(30, len(score) // 30) // len(score)


_TARGETS: dict[str, Draw] = {
    "squared": lambda rng, score: score + rng.normal(size=len(score)),
    "poisson": lambda rng, score: rng.poisson(np.exp(score)),
    "gamma": lambda rng, score: rng.gamma(2, np.exp(score)),
    "tweedie": lambda rng, score: rng.gamma(rng.poisson(np.exp(score))),
    "logistic": lambda rng, score: (rng.logistic(size=len(score)) < score).astype(np.int8),
    "multinomial": _classes,
}


def _recipe(width: int, loss: str, levels: Mapping[str, int]) -> Recipe:
    """Correlated numbers, and text columns. Few rows get few columns, and five levels."""

    def blocks(rows: int) -> Iterator[pl.DataFrame]:
        rng = np.random.default_rng(21)
        columns = width if rows > SMALL_ROWS else min(width, SMALL_COLUMNS)
        X = rng.normal(size=(columns, rows)) + rng.normal(size=rows)
        score, labels = rng.normal(0, 0.4, columns) @ X / np.sqrt(columns or 1), {}
        for name, count in levels.items():
            codes = rng.integers(min(count, rows // 20), size=rows)
            score, labels[name] = score + 0.3 * np.sin(codes), name + pl.Series(codes).cast(str)
        numbers = dict(zip(names(columns), X, strict=True))
        yield pl.DataFrame(numbers | labels | {"y": _TARGETS[loss](rng, score)})

    return blocks


def _svmlight(recipe: Recipe, rows: int, path: Path) -> None:
    lines = pl.concat(recipe(rows))
    lines.write_csv(path, include_header=False, separator=" ", quote_style="never")


_WRITERS = {"csv": writers.csv, "parquet": writers.parquet(200_000), "svm": _svmlight}


def _dataset(file: str, rows: int, recipe: Recipe, numbers: Sequence[str], **more: Any) -> Dataset:
    stem, suffix = file.split(".")
    write = in_both_sizes(suffix, _WRITERS[suffix])
    return Dataset(f"interfaces_{stem}", rows, recipe, (*numbers,), write, **more)


def _table(file: str, rows: int, columns: int, loss: str = "squared", **levels: int) -> Dataset:
    """Text columns with one-letter names are features. Others are keys, for `absorb` or `by`."""
    categories = tuple(name for name in levels if len(name) == 1)
    recipe = _recipe(columns, loss, levels)
    return _dataset(file, rows, recipe, names(columns), categories=categories)


MIXED = _table("mixed.csv", 1_000_000, 4, a=12, b=40)
COUNTS = _table("counts.csv", 400_000, 25, "poisson")
AMOUNTS = _table("amounts.parquet", 20_000, 300, "gamma")
TARIFF = _table("tariff.parquet", 1_000_000, 4, "tweedie", a=1_000, b=10)
FLAGS = _table("flags.parquet", 4_000_000, 3, "logistic")
CLASSES = _table("classes.parquet", 100_000, 8, "multinomial")
CURVES = _table("curves.parquet", 1_000_000, 4)
EFFECTS = _table("effects.parquet", 2_000_000, 5, buyer=50_000, seller=5_000, product=500)
ENDOGENOUS = _table("endogenous.csv", 1_000_000, 10)
SMALL_GROUPS = _table("small_groups.csv", 2_000_000, 2, store=100_000)
LARGE_GROUPS = _table("large_groups.parquet", 2_000_000, 15, store=12)
WIDE = _table("wide.parquet", 20_000, 600)
CLICKS = _table("clicks.parquet", 2_000_000, 0, "logistic", a=20, b=300, c=5_000, d=80_000)
TITLES = _dataset("titles.svm", 400_000, sparse.documents(50_000, 8), ["features"], target="label")

ABSORBED = {"absorb": ["buyer", "seller", "product"]}
BY_STORE = {"by": ["store"]}
SPLINES = {"spline": dict.fromkeys(CURVES.numbers, 10)}
HASHED = {"loss": "logistic", "solver": "sgd", "hash_bits": 18, "epochs": 1}
RIDGE = {"loss": "logistic", "solver": "minibatch", "penalty": "ridge", "alpha": 1e-4}

# A peer is one of these, or a function under peers/translating.
_PEERS = {"DuckDB": "peers.duckdb.fit_groups", "numpy": "peers.by_hand.chunk_loop"}
_LIBRARIES = {"scikit": "scikit-learn", "polars_ds": "polars-ds", "vowpal": "Vowpal Wabbit"}
_SIZES = {"large": "large data", "small": "100 rows"}


def _ours(command: str, settings: Mapping[str, Any]) -> dict[str, str]:
    """The function of each interface that offers this. The estimators have losses and penalties."""
    estimator = "loss" in settings and "hash_bits" not in settings
    own = f"ours.interfaces.{command}"
    functions = {"Python": own, "command line": f"{own}_command"}
    functions |= {"YAML": f"{own}_yaml"} if command == "fit" else {}
    return functions | ({"scikit-learn": f"ours.estimators.{command}"} if estimator else {})


def _peer(name: str) -> tuple[str, str]:
    """A peer's label and function."""
    if name in _PEERS:
        return name, _PEERS[name]
    library = name.partition(".")[0]
    return _LIBRARIES.get(library, library), f"peers.translating.{name}"


def _no_slower(interface: str, size: str, peer: str) -> Target:
    """It is not marked as timed, because the repeats are made within the process."""
    return Target(
        f"{interface} on {_SIZES[size]}: speed against the fastest peer",
        (US, peer),
        lambda ours, theirs: min(theirs[size].values()) / ours[size][interface],
        "{:.2f}×",
        least=1,
    )


def _case(
    name: str,
    about: str,
    data: Dataset,
    peers: str,
    command: str = "fit",
    digits: int = 0,
    **settings: Any,
) -> Case:
    """Of the `peers`, the first is the fastest on the large data. All are tried on 100 rows."""
    ours, theirs = _ours(command, settings), dict(map(_peer, peers.split()))
    contenders, targets = {US: Contender("sizes.compare", large=ours, small=ours)}, []
    if peer := next(iter(theirs), None):
        contenders[peer] = Contender("sizes.compare", large={peer: theirs[peer]}, small=theirs)
        targets = [_no_slower(interface, size, peer) for size in _SIZES for interface in ours]
        targets += [agree(digits, peer)] if digits else []
    return Case(f"every-{name}", about, data, contenders, targets, settings, warm_up=False)


def _glm(loss: str, about: str, data: Dataset, peers: str) -> Case:
    return _case(loss, about, data, peers, digits=2, loss=loss)


def _predict(name: str, about: str, data: Dataset, peer: str, **settings: Any) -> Case:
    about = f"Predictions to Parquet, {about}."
    return _case(f"predict-{name}", about, data, f"{peer}.predict", "predict", **settings)


CASES = [
    _case("describe", "4 numbers and 2 categories, in CSV.", MIXED, "polars.describe", "describe"),
    _glm("poisson", "25 numbers, in CSV.", COUNTS, "scikit.newton statsmodels.fit"),
    _glm("gamma", "Few rows of 300 numbers.", AMOUNTS, "scikit.lbfgs"),
    _glm("tweedie", "A category of 1,000 levels.", TARIFF, "glum.tweedie statsmodels.fit"),
    _glm("logistic", "Many rows of 3 numbers.", FLAGS, "scikit.newton polars_ds.logistic"),
    _case("multinomial", "30 classes.", CLASSES, "scikit.lbfgs", loss="multinomial"),
    _case(
        "formula",
        "Powers, products and a slope for each level, in CSV.",
        MIXED,
        "glum.formula statsmodels.formula",
        formula="y ~ x0 * a + I(x1^2) + x2:x3 + b",
    ),
    _case("splines", "4 splines of 10 terms each.", CURVES, "scikit.splines", **SPLINES),
    _case("bins", "4 numbers in 20 bins.", CURVES, "glum.bins", bins=dict.fromkeys(names(4), 20)),
    _case("absorb", "3 crossed effects, as text.", EFFECTS, "pyfixest.fit", digits=5, **ABSORBED),
    _case(
        "instruments",
        "6 features and 4 instruments, in CSV.",
        ENDOGENOUS.but(numbers=names(6)),
        "pyfixest.fit",
        digits=6,
        endogenous=["x0"],
        instruments=["x6", "x7", "x8", "x9"],
    ),
    _case("by-many", "100,000 groups of 20 rows, in CSV.", SMALL_GROUPS, "DuckDB", **BY_STORE),
    _case("by-few", "12 groups, 15 numbers.", LARGE_GROUPS, "polars_ds.fit_groups", **BY_STORE),
    _case("hashing", "An epoch over 4 hashed columns.", CLICKS, "vowpal.epoch", **HASHED),
    _case("sparse", "svmlight, 8 values a row.", TITLES, "scikit.lbfgs", **RIDGE),
    _case("evaluate-by", "100,000 groups.", SMALL_GROUPS, "polars.evaluate_by", "evaluate_by"),
    _case("update", "Adding a file of 15 numbers.", LARGE_GROUPS, "numpy", "update"),
    _case(
        "export", "55,500 effects as SQL, which no peer writes.", EFFECTS, "", "export", **ABSORBED
    ),
    _case("show", "Opening and printing 600 terms.", WIDE, "statsmodels.show", "show"),
    _predict("tweedie", "with a category of 1,000 levels", TARIFF, "polars", loss="tweedie"),
    _predict("classes", "of 30 classes", CLASSES, "scikit", loss="multinomial"),
    _predict("splines", "with 4 splines", CURVES, "scikit", **SPLINES),
    _predict("absorb", "with 3 effects", EFFECTS, "polars", **ABSORBED),
    _predict("by", "for 100,000 groups", SMALL_GROUPS, "polars", **BY_STORE),
    _predict("sparse", "from svmlight", TITLES, "scikit", **RIDGE),
]
