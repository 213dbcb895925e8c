"""Penalties, robust errors and the other losses."""

import polars as pl

from ..case import Case, Contender, fit
from ..data import recipes
from ..data.catalog import FLIGHTS, HUNDRED_ROWS, TALL, categorized
from ..targets import US, agree, at_most, faster, memory, within

HEAVY_TAILS = TALL.but(
    file="heavy_tails.parquet", rows=5_000_000, recipe=recipes.linear(20, heavy_tails=True)
)
TWO_CLASSES = TALL.but(
    file="two_classes.parquet",
    rows=200_000,
    recipe=recipes.with_columns(TALL.recipe, (pl.col("y") > 3).cast(pl.Int8)),
)
CLUSTERS = categorized("clusters.parquet", 20_000_000, firm=1_000_000).but(categories=())
L1_RATIOS = {"ridge": 0.0, "lasso": 1.0, "elasticnet": 0.5}

CASES = [
    Case(
        "lasso",
        "A lasso with 5-fold cross-validation on tall.",
        TALL,
        {US: fit(penalty="lasso"), "plain fit": fit()},
        [within(1.5, "plain fit"), memory()],
    ),
    Case(
        "lasso-cv",
        "The same on fewer rows. The folds differ, so the coefficients agree only roughly.",
        TALL.but(rows=3_000_000),
        {US: fit(penalty="lasso"), "LassoCV": Contender("peers.scikit.lasso_cv")},
        [faster(10, "LassoCV"), agree(2, "LassoCV")],
    ),
    Case(
        "penalties",
        "Each penalty at a given strength, against StandardScaler and ElasticNet.",
        TALL.but(rows=20_000),
        {name: fit(penalty=name) for name in L1_RATIOS}
        | {
            f"scikit-learn {name}": Contender("peers.scikit.elastic_net", l1_ratio=share)
            for name, share in L1_RATIOS.items()
        },
        [agree(6, f"scikit-learn {name}", who=name) for name in L1_RATIOS],
        settings={"alpha": 0.1},
        warm_up=False,
    ),
    Case(
        "clustered",
        "Flights, with standard errors clustered by aircraft.",
        FLIGHTS,
        {US: fit(), "plain": fit(cluster=()), "pyfixest": Contender("peers.pyfixest.clustered")},
        [
            faster(10, "pyfixest"),
            within(2.2, "plain"),
            memory(),
            at_most(2, "passes", "passes"),
            agree(4, "pyfixest"),
            agree(4, "pyfixest", fact="std_error"),
        ],
        settings={"cluster": "tailnum"},
    ),
    Case(
        "errors",
        "What robust and clustered errors add to a fit of 20 features.",
        TALL.but(
            file="tall_firms.parquet", recipe=recipes.with_categories(TALL.recipe, firm=1_000)
        ),
        {"plain": fit(), "robust": fit(se="robust"), "clustered": fit(cluster="firm")},
        [within(2.2, "plain", who=who) for who in ("robust", "clustered")],
    ),
    Case(
        "million-clusters",
        "Standard errors clustered by a text column of a million values.",
        CLUSTERS,
        {US: fit(cluster="firm")},
        [memory()],
        warm_up=False,
    ),
    Case(
        "logistic",
        "Flights: is the arrival over 15 minutes late? glum stops at its default tolerance.",
        FLIGHTS.but(target="late"),
        {US: fit(loss="logistic"), "glum": Contender("peers.glum.fit", family="binomial")},
        [faster(2, "glum"), memory(), agree(2, "glum")],
        settings={"derive": {"late": "arr_delay > 15"}},
    ),
    Case(
        "logistic-digits",
        "20 features and a two-valued target.",
        TWO_CLASSES,
        {US: fit(loss="logistic"), "statsmodels": Contender("peers.statsmodels.logistic")},
        [agree(7, "statsmodels"), agree(7, "statsmodels", fact="std_error")],
        warm_up=False,
    ),
    Case(
        "huber",
        "20 features, t(3) noise. Each scales its own threshold, so they agree only roughly.",
        HEAVY_TAILS,
        {US: fit(loss="huber"), "HuberRegressor": Contender("peers.scikit.huber")},
        [faster(3, "HuberRegressor"), memory(), agree(2, "HuberRegressor")],
    ),
    Case(
        "median",
        "The same data. QuantReg reweights until it is near the optimum, not on it.",
        HEAVY_TAILS,
        {US: fit(loss="absolute"), "QuantReg": Contender("peers.statsmodels.median")},
        [faster(5, "QuantReg"), memory(), agree(3, "QuantReg")],
    ),
    Case(
        "median-optimum",
        "The cost of a median fit, against the linear program's.",
        HEAVY_TAILS.but(rows=50_000),
        {
            US: Contender("ours.python.fit_median"),
            "HiGHS": Contender("peers.linear_program.median"),
        },
        [agree(6, "HiGHS", fact="cost")],
        warm_up=False,
    ),
    Case(
        "published",
        "Petersen's standard errors and Engel's quantile coefficients, to every printed digit.",
        HUNDRED_ROWS,
        {US: Contender("ours.certified.published")},
        [
            at_most(0, "petersen", "Petersen's figures that differ"),
            at_most(0, "engel", "Engel's figures that differ"),
        ],
        warm_up=False,
        needs="STREAMREG_REFERENCE",
    ),
]
