"""Each setting's name, type, default and help, and the groups that the settings come in.

After a change, scripts/write_keywords.py brings the typed keywords up to date.
"""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from streamreg.settings import durations
from streamreg.settings.losses import LOSSES

Count = Annotated[int, Meta(ge=1)]
Positive = Annotated[float, Meta(gt=0)]
NonNegative = Annotated[float, Meta(ge=0)]
Names = tuple[str, ...]
Exponent = Annotated[int, Meta(ge=1, le=30)]
Cuts = tuple[float, ...]
# A number of records, or a duration.
Span = Annotated[float, Meta(ge=1)] | Annotated[str, Meta(pattern=durations.PATTERN)]


def _about(text: str, **limits: Any) -> Meta:
    return Meta(description=text, **limits)


class Fields(msgspec.Struct, frozen=True, kw_only=True):
    """The settings, group by group, and what follows from them."""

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
        Literal["skip", "average"] | None,
        _about("A level unseen in training gets no prediction (skip), or the average effect."),
    ] = None
    weights: Annotated[str | None, _about("A column of row weights.")] = None
    intercept: Annotated[bool, _about("Fit a constant term.")] = True

    formula: Annotated[
        Annotated[str, Meta(max_length=100_000)] | None,
        _about("The target and the terms, as in R: y ~ a + b*c + ns(x, 4)."),
    ] = None
    degree: Annotated[
        Exponent | dict[str, Exponent],
        _about("Add the numbers' powers and products up to this degree; or a column's own powers."),
    ] = 1
    spline: Annotated[
        dict[
            str,
            Annotated[int, Meta(ge=1, le=100)]
            | Annotated[Cuts, Meta(min_length=2, max_length=101)],
        ],
        _about("A column's natural cubic spline: its degrees of freedom, or all its knots."),
    ] = {}
    bins: Annotated[
        dict[
            str,
            Annotated[int, Meta(ge=2, le=1000)]
            | Annotated[Cuts, Meta(min_length=1, max_length=999)],
        ],
        _about("A column's bins: how many, of equal counts, or their inner edges."),
    ] = {}
    interact: Annotated[Names, _about("Products of columns, each written a*b or a*b*c.")] = ()
    hash_bits: Annotated[
        Annotated[int, Meta(ge=1, le=28)] | None,
        _about("Hash the categories and bags into a table of two to this power."),
    ] = None
    derive: Annotated[dict[str, str], _about("New columns: a name and its SQL expression.")] = {}

    absorb: Annotated[
        Names, _about("Columns, or products a*b, whose effects are absorbed and not listed.")
    ] = ()
    endogenous: Annotated[Names, _about("Features to be estimated through the instruments.")] = ()
    instruments: Annotated[Names, _about("The instruments for the endogenous features.")] = ()
    by: Annotated[Names, _about("Fit a model for each group of these columns.")] = ()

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
        Literal["csv", "parquet", "ndjson", "ipc", "svmlight"] | None,
        _about("The files' format (default: from their names)."),
    ] = None
    header: Annotated[
        bool, _about("A CSV file has a header; if not, its columns are column_1, column_2, ….")
    ] = True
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

    query: Annotated[str | None, _about("The SQL that reads the rows from a database URL.")] = None

    loss: Annotated[
        str, _about("The cost of an error.", extra_json_schema={"enum": list(LOSSES)})
    ] = "squared"
    quantile: Annotated[float, _about("The quantile to fit.", gt=0, lt=1)] = 0.5
    huber_delta: Annotated[
        Positive | None,
        _about("Where the Huber cost turns linear (default: scaled from the residuals)."),
    ] = None
    tweedie_power: Annotated[
        float, _about("The variance grows as the mean to this power.", gt=1, lt=2)
    ] = 1.5
    offset: Annotated[
        str | None, _about("An SQL expression that is added to the linear predictor as it is.")
    ] = None
    positive: Annotated[
        str | None, _about("The class whose probability is predicted (default: the last, sorted).")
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

    id: Annotated[str | None, _about("A column that ties a record to its late label.")] = None
    time: Annotated[str | None, _about("A column with the records' own clock.")] = None
    label_wait: Annotated[
        Span | None,
        _about("How long a record waits for its label: in records, or a duration such as 30m."),
    ] = None
    default_label: Annotated[
        str | None, _about("The target of a record whose label never came (default: drop it).")
    ] = None
    half_life: Annotated[
        Span | None,
        _about("After how many rows, or what duration, an online learner halves a row's weight."),
    ] = None

    threads: Annotated[Count | None, _about("Worker threads (default: the usable cores).")] = None
    memory: Annotated[
        str | None,
        _about("The most memory to use, such as 2GB (default: half of what the machine allows)."),
    ] = None
    chunk_rows: Annotated[
        Count | None, _about("The rows read at a time (default: from the number of columns).")
    ] = None
    scheduler: Annotated[Any, _about("A Dask scheduler to run on, as tcp://host:8786.")] = None
    checkpoint: Annotated[
        str | None,
        _about("A folder that lets an interrupted fit resume."),
    ] = None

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
    def closed_form(self) -> bool:
        """Whether the fit is least squares from XᵀX, with no iteration over the rows."""
        return self.solver == "exact" and LOSSES[self.loss].quadratic

    @property
    def stochastic(self) -> bool:
        return self.solver in ("minibatch", "sgd")

    @property
    def samples_cuts(self) -> bool:
        """Whether any knots or edges are to come from the data."""
        return any(isinstance(cuts, int) for cuts in (*self.spline.values(), *self.bins.values()))

    @property
    def holds_out(self) -> bool:
        return self.holdout > 0 or self.holdout_where is not None

    @property
    def rows_key(self) -> list[Any]:
        """Fits with one recipe and the same key train on the same rows."""
        return [getattr(self, name) for name in (*GROUPS["Rows"], "cluster")]


FIELDS = {field.name: field for field in msgspec.structs.fields(Fields)}


def _span(first: str, last: str) -> Names:
    names = tuple(FIELDS)
    return names[names.index(first) : names.index(last) + 1]


TEXT_FILES = _span("format", "date_format")
RUNNING = _span("threads", "checkpoint")
GROUPS = {
    "Columns": _span("target", "intercept"),
    "Terms": _span("formula", "derive"),
    "Panels": _span("absorb", "by"),
    "Rows": _span("where", "seed"),
    "Text files": TEXT_FILES,
    "Databases": ("query",),
    "Objective": _span("loss", "folds"),
    "Solver": _span("solver", "precision"),
    "Descent": _span("optimizer", "shuffle"),
    "Inference": _span("se", "cluster"),
    "Online": _span("id", "half_life"),
    "Running": RUNNING,
}

ONE_COLUMN = ("target", "weights", "split_by", "id", "time")
ONE_LABEL = ("positive", "default_label")
CUTS = ("spline", "bins")
SPANS = ("label_wait", "half_life")
COLUMN_LISTS = ("features", "exclude", "categorical", "cluster", "by")
FITTING = tuple(name for name in FIELDS if name not in GROUPS["Online"])
LATER_DATA = ("where", "unseen", *TEXT_FILES, "query", *RUNNING)
DESCRIBING = (
    *("target", "features", "exclude", "categorical", "derive", "where"),
    *TEXT_FILES,
    *("query", "threads", "memory", "chunk_rows"),
)
ONLINE = (
    *(name for name in GROUPS["Columns"] if name != "unseen"),
    *GROUPS["Terms"],
    "missing",
    *TEXT_FILES,
    "loss",
    *(loss.parameter for loss in LOSSES.values() if loss.parameter),
    "offset",
    "positive",
    "solver",
    *GROUPS["Online"],
    "memory",
)
