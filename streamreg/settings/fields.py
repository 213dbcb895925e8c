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
    categorical: Annotated[
        Names, _about("Columns to treat as categories, even if they hold numbers.")
    ] = ()
    reference: Annotated[
        dict[str, str],
        _about(
            "The level that a category's others are compared with (default: the first, sorted)."
        ),
    ] = {}
    unseen: Annotated[
        Literal["skip", "average"] | None,
        _about(
            "Whether a level that training never saw gets no prediction, or the average effect."
        ),
    ] = None
    weights: Annotated[str | None, _about("A column with each row's weight.")] = None
    intercept: Annotated[bool, _about("Fit a constant term.")] = True

    formula: Annotated[
        Annotated[str, Meta(max_length=100_000)] | None,
        _about("The target and the terms, as in R: y ~ a + b*c + ns(x, 4)."),
    ] = None
    degree: Annotated[
        Exponent | dict[str, Exponent],
        _about("Add the numbers' powers and products up to this degree, or one column's powers."),
    ] = 1
    spline: Annotated[
        dict[
            str,
            Annotated[int, Meta(ge=1, le=100)]
            | Annotated[Cuts, Meta(min_length=2, max_length=101)],
        ],
        _about("Fit a smooth curve to a column, with these degrees of freedom or these knots."),
    ] = {}
    bins: Annotated[
        dict[
            str,
            Annotated[int, Meta(ge=2, le=1000)]
            | Annotated[Cuts, Meta(min_length=1, max_length=999)],
        ],
        _about("Cut a column into this many bins of equal counts, or at these edges."),
    ] = {}
    interact: Annotated[Names, _about("Add products of columns, each written a*b or a*b*c.")] = ()
    hash_bits: Annotated[
        Annotated[int, Meta(ge=1, le=28)] | None,
        _about("Hash the categories and bags into a table whose size is two to this power."),
    ] = None
    derive: Annotated[
        dict[str, str], _about("Make new columns, each from a name and an SQL expression.")
    ] = {}

    absorb: Annotated[
        Names,
        _about("Control for a fixed effect for each level of these columns, or products a*b."),
    ] = ()
    endogenous: Annotated[
        Names, _about("Features to estimate through the instruments, by two-stage least squares.")
    ] = ()
    instruments: Annotated[Names, _about("The instruments for the endogenous features.")] = ()
    by: Annotated[
        Names, _about("Fit a separate model for each group of rows that agree in these columns.")
    ] = ()

    where: Annotated[str | None, _about("Use only the rows that meet this SQL condition.")] = None
    missing: Annotated[
        Literal["drop", "error", "mean"] | None,
        _about(
            "What to do about a missing value (default: drop the row, unless most rows would go)."
        ),
    ] = None
    holdout: Annotated[
        float, _about("The share of the rows to keep out of the fit, and to test on.", ge=0, lt=1)
    ] = 0.0
    holdout_where: Annotated[
        str | None,
        _about("Keep the rows that meet this SQL condition out of the fit, and test on them."),
    ] = None
    split_by: Annotated[
        str | None, _about("A column whose groups stay together in the holdout and the folds.")
    ] = None
    seed: Annotated[
        int,
        _about(
            "The random seed of the holdout, the folds, the samples and the shuffling.",
            ge=0,
            le=2**62,
        ),
    ] = 0

    format: Annotated[
        Literal["csv", "parquet", "ndjson", "ipc", "svmlight"] | None,
        _about("The files' format (default: from their names)."),
    ] = None
    header: Annotated[
        bool,
        _about("Whether a CSV file has a header. If not, its columns are column_1, column_2, …."),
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
        str,
        _about(
            "The kind of model, by the cost that it minimizes.",
            extra_json_schema={"enum": list(LOSSES)},
        ),
    ] = "squared"
    quantile: Annotated[float, _about("The quantile that the quantile loss fits.", gt=0, lt=1)] = (
        0.5
    )
    huber_delta: Annotated[
        Positive | None,
        _about("The error at which the Huber cost turns linear (default: from the residuals)."),
    ] = None
    tweedie_power: Annotated[
        float,
        _about(
            "The power of the mean that the variance grows with, under the Tweedie loss.",
            gt=1,
            lt=2,
        ),
    ] = 1.5
    offset: Annotated[
        str | None,
        _about("An SQL expression to add to the linear predictor, such as ln(exposure)."),
    ] = None
    positive: Annotated[
        str | None,
        _about(
            "The class whose probability a logistic model predicts (default: the last, sorted)."
        ),
    ] = None
    penalty: Annotated[
        Literal["none", "ridge", "lasso", "elasticnet"],
        _about("The penalty on the standardized terms."),
    ] = "none"
    alpha: Annotated[
        NonNegative | Literal["cv"],
        _about("The penalty's strength, or cv to choose it by cross-validation."),
    ] = "cv"
    l1_ratio: Annotated[float, _about("The lasso's share of an elastic net.", ge=0, le=1)] = 0.5
    folds: Annotated[int, _about("The number of cross-validation folds.", ge=2, le=100)] = 5

    solver: Annotated[
        Literal["exact", "batch", "minibatch", "sgd"],
        _about("Whether to solve exactly, or by a kind of gradient descent."),
    ] = "exact"
    precision: Annotated[
        Literal["auto", "high"],
        _about(
            "Whether least squares makes its high-precision second pass when needed, or always."
        ),
    ] = "auto"

    optimizer: Annotated[
        Literal["auto", "plain", "adagrad"],
        _about("Whether descent tunes itself, takes the textbook's steps, or takes AdaGrad's."),
    ] = "auto"
    learning_rate: Annotated[
        Positive | None, _about("The step size. Giving one selects the plain optimizer.")
    ] = None
    schedule: Annotated[
        Literal["constant", "inverse", "inverse_sqrt"],
        _about(
            "Whether the rate is constant, or divided by the epoch's number or its square root."
        ),
    ] = "constant"
    batch_size: Annotated[int, _about("The rows in a mini-batch.", ge=1)] = 256
    epochs: Annotated[Count | None, _about("The most epochs to run (default: 100).")] = None
    tol: Annotated[
        NonNegative | None,
        _about("Stop when what is left to gain falls below this share of the cost."),
    ] = None
    scale: Annotated[
        Literal["standard", "minmax", "none"],
        _about("How the plain and adagrad optimizers scale the numeric terms."),
    ] = "standard"
    shuffle: Annotated[bool, _about("Visit the rows in a random order.")] = True

    se: Annotated[
        Literal["classical", "robust"],
        _about("Whether the standard errors are classical, or robust to heteroskedasticity (HC1)."),
    ] = "classical"
    cluster: Annotated[
        Names, _about("One or two columns to cluster the standard errors by.", max_length=2)
    ] = ()

    id: Annotated[str | None, _about("A column that ties a record to its late label.")] = None
    time: Annotated[str | None, _about("A column with each record's timestamp.")] = None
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

    threads: Annotated[
        Count | None, _about("The number of worker threads (default: the usable cores).")
    ] = None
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
    """The settings from one to another, in the order of `Fields`."""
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

# Settings whose values are written alike.
ONE_COLUMN = ("target", "weights", "split_by", "id", "time")
ONE_LABEL = ("positive", "default_label")
CUTS = ("spline", "bins")
SPANS = ("label_wait", "half_life")
COLUMN_LISTS = ("features", "exclude", "categorical", "cluster", "by")

# The settings that each kind of command takes.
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
