"""Every setting, defined once: keywords, YAML keys and flags all build the same `Settings`."""

import math
import os
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from typing import Annotated, Any, Literal, Self, get_args, get_origin

import msgspec
from msgspec import Meta

from streamreg.errors import UsageError, suggestion

Count = Annotated[int, Meta(ge=1)]
Positive = Annotated[float, Meta(gt=0)]
NonNegative = Annotated[float, Meta(ge=0)]
Names = tuple[str, ...]


def _about(text: str, **limits: Any) -> Meta:
    return Meta(description=text, **limits)


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    """A frozen request. Build one from a user's values with `Settings.parse`."""

    target: Annotated[str | None, _about("The column to predict.")] = None
    features: Annotated[
        Names | None, _about("The columns to predict it from (default: all the others).")
    ] = None
    exclude: Annotated[Names, _about("Columns to leave out of the default features.")] = ()
    categorical: Annotated[Names, _about("Columns that are categories, whatever they hold.")] = ()
    reference: Annotated[
        dict[str, str], _about("A category's reference level (default: its first, sorted).")
    ] = {}
    unseen: Annotated[
        Literal["skip", "average"],
        _about("A level unseen in training gets no prediction, or the average effect."),
    ] = "skip"
    weights: Annotated[str | None, _about("A column of row weights.")] = None
    intercept: Annotated[bool, _about("Fit a constant term.")] = True

    degree: Annotated[
        int, _about("Add powers and products of the numbers, up to this degree.", ge=1, le=30)
    ] = 1
    interact: Annotated[Names, _about("Products of two columns, each written a*b.")] = ()
    derive: Annotated[dict[str, str], _about("New columns: a name and its SQL expression.")] = {}

    where: Annotated[str | None, _about("Use only the rows that meet this SQL condition.")] = None
    missing: Annotated[
        Literal["drop", "error", "mean"] | None,
        _about("What a missing value does (default: drop the row, up to half of the rows)."),
    ] = None
    holdout: Annotated[float, _about("The share of rows to test on.", ge=0, lt=1)] = 0.0
    holdout_where: Annotated[
        str | None, _about("Test on the rows that meet this SQL condition.")
    ] = None
    split_by: Annotated[
        str | None, _about("A column whose groups stay together in the holdout and the folds.")
    ] = None
    seed: Annotated[
        int, _about("Decides the holdout, the folds, samples and shuffling.", ge=0, le=2**62)
    ] = 0

    format: Annotated[
        Literal["csv", "parquet", "ndjson", "ipc"] | None,
        _about("The files' format (default: from their names)."),
    ] = None
    separator: Annotated[
        str | None, _about("The character between CSV fields (default: from the file).")
    ] = None
    decimal: Annotated[
        Literal[".", ","] | None, _about("The decimal mark (default: from the file).")
    ] = None
    encoding: Annotated[str, _about("The encoding of text files.")] = "utf-8"
    na_values: Annotated[Names, _about("More spellings of a missing value.")] = ()
    date_format: Annotated[
        str | None, _about("How dates are written, such as %d/%m/%Y (default: from the file).")
    ] = None

    loss: Annotated[
        Literal["squared", "absolute", "quantile", "huber", "logistic"],
        _about("The cost of an error."),
    ] = "squared"
    quantile: Annotated[float, _about("The quantile to fit.", gt=0, lt=1)] = 0.5
    huber_delta: Annotated[
        Positive | None,
        _about("Where the Huber cost turns linear (default: scaled from the residuals)."),
    ] = None
    penalty: Annotated[
        Literal["none", "ridge", "lasso", "elasticnet"],
        _about("The penalty on the standardized terms."),
    ] = "none"
    alpha: Annotated[
        NonNegative | Literal["cv"], _about("The penalty's strength, or cv to cross-validate it.")
    ] = "cv"
    l1_ratio: Annotated[float, _about("The lasso's share of an elastic net.", ge=0, le=1)] = 0.5
    folds: Annotated[int, _about("The number of cross-validation folds.", ge=2, le=100)] = 5

    solver: Annotated[
        Literal["exact", "batch", "minibatch", "sgd"],
        _about("The exact solve, or a kind of gradient descent."),
    ] = "exact"
    precision: Annotated[
        Literal["auto", "high"],
        _about("Make the high-precision second pass when it is needed, or always."),
    ] = "auto"

    optimizer: Annotated[
        Literal["auto", "plain", "adagrad"],
        _about("Self-tuning descent, the textbook update, or a rate for each weight."),
    ] = "auto"
    learning_rate: Annotated[
        Positive | None, _about("The step size. Giving one selects the plain optimizer.")
    ] = None
    schedule: Annotated[
        Literal["constant", "inverse", "inverse_sqrt"],
        _about("Divide the rate by nothing, by the epoch's number, or by its root."),
    ] = "constant"
    batch_size: Annotated[int, _about("The rows in a mini-batch.", ge=1)] = 256
    epochs: Annotated[Count | None, _about("The most epochs to run (default: 100).")] = None
    tol: Annotated[
        NonNegative | None, _about("Stop when the cost's relative gain falls below this.")
    ] = None
    scale: Annotated[
        Literal["standard", "minmax", "none"], _about("How descent scales the numeric terms.")
    ] = "standard"
    shuffle: Annotated[bool, _about("Visit the rows in a random order.")] = True

    se: Annotated[
        Literal["classical", "robust"], _about("Classical or robust (HC1) standard errors.")
    ] = "classical"
    cluster: Annotated[
        Names, _about("One or two columns to cluster the standard errors by.", max_length=2)
    ] = ()

    half_life: Annotated[
        Annotated[float, Meta(ge=1)] | None,
        _about("The rows after which an online learner halves a row's weight."),
    ] = None

    threads: Annotated[Count | None, _about("Worker threads (default: the usable cores).")] = None
    chunk_rows: Annotated[
        Count | None, _about("The rows read at a time (default: from the number of columns).")
    ] = None
    scheduler: Annotated[Any, _about("A Dask scheduler to run on, as tcp://host:8786.")] = None
    checkpoint: Annotated[str | None, _about("A folder that lets an interrupted fit resume.")] = (
        None
    )

    @classmethod
    def parse(cls, values: Mapping[str, Any], *, allow_idle: bool = False) -> Self:
        """Check a user's values. Unless `allow_idle`, each must have an effect with the others."""
        given = {name: convert(name, value) for name, value in values.items()}
        given = {name: value for name, value in given.items() if value is not None}
        if "learning_rate" in given:
            given.setdefault("optimizer", "plain")
        settings = cls(**given)
        if not allow_idle:
            for name, need in settings.idle(values.keys() & given.keys()).items():
                raise UsageError(f"{name} has no effect without {need}.", name)
        for name, clashes, message in _CLASHES:
            if clashes(settings):
                raise UsageError(message, name)
        return settings

    def idle(self, names: Collection[str]) -> dict[str, str]:
        """Those of `names` that have no effect here, each with what it would need."""
        return {
            name: need
            for group, applies, need in _NEEDS
            for name in group.split()
            if name in names and not applies(self)
        }

    def replace(self, **changes: Any) -> Self:
        return msgspec.structs.replace(self, **changes)

    def for_later_data(self, values: Mapping[str, Any]) -> Self:
        """A model's settings for a command on new data, with that command's own `values`.

        What a cell means (`na_values`, `decimal`, `date_format`) carries over from training.
        How a file is laid out, and which of its rows to use, does not.
        """
        given = {name: convert(name, value) for name, value in values.items()}
        for name in sorted(given.keys() - {*LATER_DATA}):
            raise UsageError(f"{name} was settled when the model was fitted.", name)
        fresh = {name: getattr(Settings(), name) for name in _NOT_CARRIED}
        return self.replace(**fresh | {k: v for k, v in given.items() if v is not None})

    def stored(self) -> Self:
        """The settings that shape a result: a model keeps these, and none about how it was run."""
        return self.replace(**dict.fromkeys(RUNNING))

    def record(self) -> dict[str, Any]:
        """Those of the stored settings that differ from their defaults, as plain data."""
        plain, defaults = msgspec.to_builtins(self.stored()), msgspec.to_builtins(Settings())
        return {name: value for name, value in plain.items() if value != defaults[name]}

    @property
    def penalized(self) -> bool:
        return self.penalty != "none" and self.alpha != 0

    @property
    def cross_validated(self) -> bool:
        return self.penalty != "none" and self.alpha == "cv"

    @property
    def lasso_share(self) -> float:
        return {"lasso": 1.0, "elasticnet": self.l1_ratio}.get(self.penalty, 0.0)

    @property
    def stochastic(self) -> bool:
        return self.solver in ("minibatch", "sgd")

    @property
    def holds_out(self) -> bool:
        return self.holdout > 0 or self.holdout_where is not None


TEXT_FILES = ("format", "separator", "decimal", "encoding", "na_values", "date_format")
RUNNING = ("threads", "chunk_rows", "scheduler", "checkpoint")
GROUPS = {
    "Columns": (
        *("target", "features", "exclude", "categorical", "reference", "unseen"),
        *("weights", "intercept"),
    ),
    "Terms": ("degree", "interact", "derive"),
    "Rows": ("where", "missing", "holdout", "holdout_where", "split_by", "seed"),
    "Text files": TEXT_FILES,
    "Objective": ("loss", "quantile", "huber_delta", "penalty", "alpha", "l1_ratio", "folds"),
    "Solver": ("solver", "precision"),
    "Descent": (
        *("optimizer", "learning_rate", "schedule", "batch_size", "epochs", "tol", "scale"),
        "shuffle",
    ),
    "Inference": ("se", "cluster"),
    "Online": ("half_life",),
    "Running": RUNNING,
}
LATER_DATA = ("where", "unseen", *TEXT_FILES, *RUNNING)
ONLINE = (
    *("target", "features", "exclude", "categorical", "reference", "weights", "intercept"),
    *("degree", "interact", "derive", "missing", *TEXT_FILES),
    *("loss", "quantile", "huber_delta", "solver", "half_life"),
)
_NOT_CARRIED = ("where", "format", "separator", "encoding", *RUNNING)

FIELDS = {field.name: field for field in msgspec.structs.fields(Settings)}
_REALS = (
    *("holdout", "quantile", "huber_delta", "alpha", "l1_ratio"),
    *("learning_rate", "tol", "half_life"),
)

Rule = tuple[str, Callable[[Settings], bool], str]

_NEEDS: tuple[Rule, ...] = (
    ("exclude", lambda s: s.features is None, "the default features; features lists them all"),
    ("reference", lambda s: not s.penalized, "an unpenalized fit; a penalty keeps every level"),
    ("split_by", lambda s: s.holdout > 0 or s.cross_validated, "holdout or alpha: cv"),
    (
        "seed",
        lambda s: s.holdout > 0 or s.cross_validated or s.solver != "exact" or s.loss != "squared",
        "something random: holdout, alpha: cv, a descent solver or another loss",
    ),
    ("quantile", lambda s: s.loss == "quantile", "loss: quantile"),
    ("huber_delta", lambda s: s.loss == "huber", "loss: huber"),
    ("alpha", lambda s: s.penalty != "none", "a penalty"),
    ("l1_ratio", lambda s: s.penalty == "elasticnet", "penalty: elasticnet"),
    ("folds", lambda s: s.cross_validated, "a penalty with alpha: cv"),
    (
        "precision",
        lambda s: s.solver == "exact" and s.loss == "squared",
        "solver: exact and loss: squared",
    ),
    (
        "optimizer learning_rate schedule epochs tol scale",
        lambda s: s.solver != "exact",
        "a descent solver (batch, minibatch or sgd)",
    ),
    (
        "learning_rate schedule scale",
        lambda s: s.solver == "exact" or s.optimizer != "auto",
        "optimizer: plain or adagrad; auto chooses its own steps and scaling",
    ),
    ("se", lambda s: s.se == "robust" or not s.cluster, "leaving out cluster, which is robust"),
    ("batch_size", lambda s: s.solver == "minibatch", "solver: minibatch"),
    ("shuffle", lambda s: s.stochastic, "solver: minibatch or sgd"),
    (
        "se cluster",
        lambda s: s.solver == "exact" and not s.penalized and s.loss in ("squared", "logistic"),
        "standard errors, which need solver: exact, no penalty, and a squared or logistic loss",
    ),
)

_CLASHES: tuple[Rule, ...] = (
    (
        "holdout_where",
        lambda s: s.holdout > 0 and s.holdout_where is not None,
        "Give holdout or holdout_where, not both.",
    ),
    (
        "penalty",
        lambda s: s.cross_validated and (s.solver != "exact" or s.loss != "squared"),
        "alpha: cv needs solver: exact and loss: squared. Give alpha a number.",
    ),
    (
        "scheduler",
        lambda s: s.scheduler is not None and s.stochastic,
        "minibatch and sgd take the rows in sequence, so they run on one machine. "
        "Leave out scheduler, or use solver: exact or batch.",
    ),
    (
        "interact",
        lambda s: any(len([n for n in pair.split("*") if n.strip()]) != 2 for pair in s.interact),
        "Each entry of interact is a pair of columns, written a*b.",
    ),
)


def shape_of(name: str) -> Literal["list", "mapping", "switch", "value"]:
    """How a setting is written: front ends need no more than this to collect its value."""
    declared = get_args(FIELDS[name].type)[0]
    if Names in (declared, *get_args(declared)):
        return "list"
    if get_origin(declared) is dict:
        return "mapping"
    return "switch" if declared is bool else "value"


def choices_of(name: str) -> tuple[str, ...]:
    declared = get_args(FIELDS[name].type)[0]
    options = (declared, *get_args(declared))
    return next((get_args(option) for option in options if get_origin(option) is Literal), ())


def description_of(name: str) -> str:
    return str(get_args(FIELDS[name].type)[1].description)


def convert(name: str, value: Any) -> Any:
    """One setting's value in its declared type. Numbers and switches may be given as text."""
    if name not in FIELDS:
        raise UsageError(f"There is no setting {name!r}.{suggestion(name, FIELDS)}", name)
    if value is None or name == "scheduler":
        return value
    try:
        converted = msgspec.convert(_plain(name, value), FIELDS[name].type, strict=False)
    except msgspec.ValidationError as error:
        choices = choices_of(name)
        reason = str(error).replace("`", "").replace(" | null", "") + "."
        if choices:
            also = "a number of at least 0 or " if name == "alpha" else ""
            reason = f"Use {also}{', '.join(choices)}.{suggestion(str(value), choices)}"
        raise UsageError(f"{name} cannot be {value!r}. {reason}", name) from None
    if isinstance(converted, float) and not math.isfinite(converted):
        raise UsageError(f"{name} must be finite.", name)
    return converted


def _plain(name: str, value: Any) -> Any:
    """Accept what Python users naturally pass: numpy scalars, paths, one name for a list."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    match shape_of(name), value:
        case "list", str() | int() | float():
            return [str(value)]
        case "list", Collection() if not isinstance(value, Mapping):
            pairs = name == "interact"
            return ["*".join(v) if pairs and isinstance(v, tuple | list) else str(v) for v in value]
        case "mapping", Mapping():
            return {str(key): _as_label(entry) for key, entry in value.items()}
        case "value", os.PathLike():
            return os.fspath(value)
        case "value", int() if name in ("target", "weights", "split_by"):
            return str(value)
        case "value", str() if name in _REALS:
            with suppress(ValueError):
                return float(value)
    return value


def _as_label(value: Any) -> str:
    """True and 1.0 as a level spells them."""
    return str(value).lower().removesuffix(".0") if isinstance(value, bool | float) else str(value)
