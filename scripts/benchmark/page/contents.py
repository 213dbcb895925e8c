"""Which cases the page shows, and what it calls them. A key names a table's place in the page."""

from .tables import Check, Race

RACES = {
    "least squares": [
        Race("tall", "10M × 20, Parquet"),
        Race("zstd", "10M × 20, Parquet with zstd"),
        Race("csv", "4M × 20, CSV"),
        Race("gzip", "500,000 × 20, gzip CSV"),
        Race("ndjson", "500,000 × 20, NDJSON"),
        Race("three-columns", "20M × 2, Parquet"),
        Race("integers", "3M × 20 integers"),
        Race("weights", "3M × 20, with weights"),
        Race("derive-where", "3M × 20, with `derive` and `where`"),
        Race("giant-group", "3M × 20, in one row group"),
        Race("wide", "400,000 × 500"),
        Race("many-columns", "20,000 × 2,000"),
    ],
    "terms and errors": [
        Race("flights", "10M flights, with 3 categories"),
        Race("splines", "10M flights, with 3 splines too"),
        Race("clustered", "10M flights, with clustered errors"),
        Race("cubic", "2M × 5, with all 55 cubic terms"),
        Race("lasso-cv", "Lasso with 5-fold CV, 3M × 20"),
        Race("estimator", "`StreamRegressor`, 2M × 50 in memory"),
    ],
    "other losses": [
        Race("claims-poisson", "Poisson, 5M claims with 313 levels"),
        Race("claims-tweedie", "Tweedie, the same claims"),
        Race("claims-logistic", "Logistic, the same claims"),
        Race("classes", "7 classes, 2M × 20"),
        Race("huber", "Huber, 5M × 20"),
        Race("median", "Median, 5M × 20"),
    ],
    "panels": [
        Race("panel-simple", "Panel of 10M rows, random firms"),
        Race("panel-sticky", "Panel of 10M rows, few movers"),
        Race("panel-ring", "Panel of 10M rows, firms in a ring"),
        Race("panel-sticky-shuffled", "Few movers, shuffled, with text ids"),
        Race("panel-ring-shuffled", "The ring, shuffled, with text ids"),
        Race("panel-counts", "Poisson panel of 1M rows"),
        Race("groups", "100,000 models, from 10M × 5"),
    ],
    "descent": [
        Race("epoch", "An epoch of `sgd`, 12M × 16", "sgd"),
        Race("epoch", "An epoch of `minibatch`", "minibatch"),
        Race("epoch", "`minibatch`, stopping by itself", "default minibatch"),
        Race("svmlight", "Logistic ridge, 1M documents in svmlight", "given alpha"),
    ],
    "online": [
        Race("clicks", "3M clicks with 20 ids each, hashed", "hashed"),
        Race("clicks", "The same, with the labels kept", "labels kept"),
        Race("clicks", "The same, hashed, from CSV", "hashed, CSV"),
        Race("learn-one", "50,000 calls of `learn_one`", "exact"),
        Race("predict-one", "50,000 calls of `predict_one`", "exact"),
        Race("stream", "`stream`, 200,000 records"),
        Race("stream-late", "`stream`, 500,000 records with late labels"),
    ],
    "scoring": [
        Race("predict-parquet", "`predict` to Parquet, 3M × 20"),
        Race("predict-csv", "`predict` to CSV"),
        Race("evaluate", "`evaluate`"),
    ],
    "describing": [
        Race("describe-tall", "10M × 21 numbers, Parquet"),
        Race("describe-csv", "4M × 21 numbers, CSV"),
        Race("describe-flights", "10M flights"),
        Race("describe-clicks", "3M × 20 ids"),
    ],
    "small data": [
        Race("start-up", "A whole command on 100 rows", clock="total"),
        Race("hundred-rows", "100 rows, in Python", "Python"),
        Race("hundred-rows", "100 rows, through the command line", "command line"),
        Race("hundred-rows", "100 rows, through YAML", "YAML"),
        Race("hundred-rows-estimator", "100 rows, through scikit-learn"),
    ],
}


def _chosen(*cases: str) -> list[Race]:
    """The first row of each of these cases."""
    every = [race for races in RACES.values() for race in races]
    return [next(race for race in every if race.case == case) for case in cases]


RACES["headlines"] = _chosen(
    *("tall", "csv", "flights", "claims-poisson", "panel-sticky"),
    *("lasso-cv", "epoch", "clicks", "learn-one"),
)
CHARTED = RACES["headlines"] + _chosen(
    *("zstd", "ndjson", "wide", "many-columns", "splines", "clustered", "classes", "median"),
    *("panel-simple", "groups", "svmlight", "stream", "predict-parquet", "start-up"),
    "hundred-rows-estimator",
)

CHECKS = {
    "accuracy": [
        Check("nist", "Correct digits of the worst coefficient in NIST's 11 sets", "coefficient"),
        Check("nist", "Correct digits of their worst standard error", "standard error"),
        Check("flights-digits", "Digits shared with statsmodels: flights' coefficients", "`coef`"),
        Check("flights-digits", "The same for their standard errors", "`std_error`"),
        Check("logistic-digits", "The same for a logistic fit's coefficients", "`coef`"),
        Check(
            "panel-sticky", "Digits shared with the peers on the panel with few movers", "digits"
        ),
        Check("condition-1e8", "Excess MSE of `batch`, at condition number 1e8", "batch: MSE"),
        Check("condition-1e8", "The same after one epoch of `sgd`", "sgd: MSE"),
        Check("sorted-by-target", "The same on a file sorted by its target", "sgd: MSE"),
        Check("clicks", "Progressive log loss on the clicks, over Vowpal Wabbit's", "hashed: pro"),
        Check("progressive-flights", "Progressive MAE on flights, over the best peer's", "MAE"),
    ],
    "costs": [
        Check("errors", "Time with robust errors, over the plain fit's (10M × 20)", "robust: time"),
        Check("errors", "The same with errors in 1,000 clusters", "clustered: time"),
        Check("lasso", "The same for a lasso with 5-fold CV", "time over"),
        Check("sweep", "The same for a sweep of 30 runs, with all its output", "time over"),
        Check("checkpoints", "Time with checkpoints, over that without (50M × 20)", "time over"),
        Check("workers", "Speed-up of two Dask workers over one", "speed against"),
        Check("ten-times-more", "Peak memory on 50M rows, over that on 5M", "peak memory"),
        Check(
            "panel-sticky-longer", "The same for a panel of 100M rows, and of 10M", "memory over"
        ),
        Check("nothing-new", "`update` on 10,000 files that the model already has", "time"),
        Check("stream-late-latency", "A stream's longest wait, with 1M levels and saves", "wait"),
        Check("first-run", "The demo's first run after an install, which compiles", "start-up"),
    ],
}
