"""An untidy table, and what a combination of settings should make of it."""

import math
from functools import cache, cached_property
from itertools import chain, combinations_with_replacement, product

import numpy as np
import polars as pl

import streamreg
from streamreg.terms.rows import Draw, uniform
from tests.combinations import in_memory

ROWS = 1200
QUANTILE = 0.3
RATE = 1e-5  # Of the textbook's descent.
TARGETS = dict.fromkeys(["squared", "absolute", "quantile", "huber"], "y")
TARGETS |= {"logistic": "won", "multinomial": "kind"}
TARGETS |= {"poisson": "count", "gamma": "amount", "tweedie": "paid"}


@cache
def untidy(gaps):
    """With stray spaces, weights of zero, firms of one row and a firm with no counts."""
    rng, row = np.random.default_rng(0), np.arange(ROWS)
    x, z, q, taste = rng.normal([[1], [0], [0], [0]], 1, (4, ROWS))
    g, k, size, firm, year = (rng.integers(0, count, ROWS) for count in (3, 2, 6, 20, 6))
    firm[[10, 700]] = 20, 21
    age, income, exposure, w = rng.uniform([[0], [1], [0.5], [0.2]], 3, (4, ROWS))
    flag, lot = rng.random((2, ROWS)) < 0.4
    d = q + lot + taste
    signal = (
        0.3 * x - 0.2 * z + 0.1 * x * z + 0.2 * g - 0.3 * k + 0.3 * flag + 0.3 * np.sin(2 * age)
    )
    signal += 0.2 * np.log(income) + 0.05 * size + 0.2 * np.sin(firm) - 0.9
    count = rng.poisson(exposure * np.exp(signal)) * (firm != 3)
    kinds = (signal[:, None] * [0, 0.5, -0.5] + rng.gumbel(size=(ROWS, 3))).argmax(axis=1)
    table = pl.DataFrame(
        {"x": x, "z": z, "age": age, "size": size, "k": k + 9, "flag": flag, "income": income}
        | {"g": np.char.add(np.array(["a", "b c", "é"])[g], np.where(row % 7, "", " "))}
        | {"d": d, "q": q, "lot": lot, "w": w * (row % 50 != 3), "exposure": exposure}
        | {"firm": np.char.add("f", firm.astype(str)), "year": year + 2020, "half": row % 2}
        | {"region": rng.choice(["north", "south"], ROWS), "count": count}
        | {"y": 5 + 3 * signal + 0.3 * (d + taste) + rng.standard_t(5, ROWS)}
        | {"won": np.where(rng.logistic(size=ROWS) < signal, "yes", "no")}
        | {"kind": np.array(["bus", "car", "foot"])[kinds], "paid": rng.gamma(count, 2)}
        | {"amount": rng.gamma(3, np.exp(signal))}
    )
    shares = {"x": 0.04, "g": 0.15, "w": 0.01, "firm": 0.01} | dict.fromkeys(TARGETS.values(), 0.02)
    holes = (
        table[name].set(pl.Series(rng.random(ROWS) < share), None) for name, share in shares.items()
    )
    return table.with_columns(*holes) if gaps else table


class Case:
    """One value of each dimension: the settings that it stands for, and what they should mean."""

    def __init__(self, values):
        vars(self).update(values)
        self.table = untidy(self.missing != "error")
        self.absorbed = [own.split("*") for own in listed(self.absorb)]
        self.clusters = listed(self.errors) if self.errors != "robust" else []
        self.classifies = self.loss in ("logistic", "multinomial")
        self.labelled = {"g", "k"} | ({"flag", "lot"} if self.formula else set())
        self.labelled |= {"size"} if self.bins else set()
        extra = {None: [], "codes": ["g", "k"], "flag": ["flag", "g"]}.get(self.categories, ["g"])
        self.features = [
            "x",
            "z",
            *extra,
            *["age"] * bool(self.spline),
            *["size"] * bool(self.bins),
        ]
        self.features += ["r"] * (self.derive == "feature")
        numbers = [name for name in self.features if name not in {*self.labelled, "age"}]
        powers = {"all": combinations_with_replacement(numbers, 2), "x": [("x",) * 2, ("x",) * 3]}
        self.terms = [(name,) for name in self.features] + list(powers.get(self.degree, []))
        self.terms += [tuple(self.interact.split("*"))] if self.interact else []

    def settings(self):
        target, derive = TARGETS[self.loss], {"feature": {"r": "ln(income)"}}.get(self.derive)
        if self.derive == "target":
            target, derive = (
                "t",
                {"t": f"lower({target})" if self.classifies else f'2 * "{target}"'},
            )
        plain = "loss solver penalty weights missing where hash_bits positive precision threads"
        settings = {name: getattr(self, name) for name in [*plain.split(), "chunk_rows"]} | {
            "derive": derive,
            "quantile": QUANTILE if self.loss == "quantile" else None,
            "alpha": self.alpha or (0.01 if self.penalty else None),
            "folds": 3 if self.alpha else None,
            "holdout": 0.2 if self.holdout == "share" else None,
            "holdout_where": "income > 2.6" if self.holdout == "where" else None,
            "se": "robust" if self.errors == "robust" else None,
            "cluster": self.clusters or None,
            "by": listed(self.by) or None,
        }
        if self.scale:  # Only the textbook's descent takes one.
            settings |= {"scale": self.scale, "learning_rate": RATE, "epochs": 2}
            settings |= {} if self.solver == "batch" else {"shuffle": False}
        return settings | (self._formula if self.formula else self._keywords)(target)

    def _keywords(self, target):
        return {
            "target": target,
            "features": self.features,
            "categorical": "k" if self.categories == "codes" else None,
            "reference": {"g": "é"} if self.categories == "reference" else None,
            "degree": {"all": 2, "x": {"x": 3}}.get(self.degree),
            "spline": self.spline and {"age": self.spline},
            "bins": self.bins and {"size": self.bins},
            "absorb": listed(self.absorb) or None,
            "endogenous": self.instruments and "d",
            "instruments": listed(self.instruments) or None,
        } | {name: getattr(self, name) for name in ("interact", "intercept", "offset")}

    def _formula(self, target):
        calls = {"k": "C(k)"}
        if self.categories == "reference":
            calls["g"] = "C(g, Treatment('é'))"
        if self.spline:
            knots = "knots = 1.5, Boundary.knots = c(0.5, 2.5)"
            calls["age"] = f"ns(age, {3 if self.spline == 3 else knots})"
        if self.bins:
            calls["size"] = f"bins(size, {3 if self.bins == 3 else 'c(1, 4)'})"
        terms = [
            f"I({term[0]}^{len(term)})"
            if len({*term}) < len(term)
            else ":".join(calls.get(name, name) for name in term)
            for term in self.terms
        ]
        terms += ["offset(log(exposure))"] * bool(self.offset) + ["0"] * (self.intercept is False)
        parts = [" + ".join(terms), " + ".join(map("^".join, self.absorbed))]
        parts.append(self.instruments and f"d ~ {' + '.join(listed(self.instruments))}")
        return {"formula": f"{target} ~ {' | '.join(filter(None, parts))}"}

    def data(self, folder):
        table, path = self.table, folder / f"table.{self.format}"
        match self.format:
            case "polars":
                return table
            case "pandas":
                return table.to_pandas()
            case "folder":
                path.mkdir()
                table[: ROWS // 2].write_parquet(path / "1.parquet", row_group_size=250)
                table[ROWS // 2 :].write_parquet(path / "2.parquet")
            case "csv.gz":
                table.to_pandas().to_csv(path, index=False, sep=";", decimal=",")
            case _:
                getattr(table, f"write_{self.format.replace('arrow', 'ipc')}")(path)
        return path

    def numbers(self, name):
        if name == "r":
            return np.log(self.numbers("income"))
        return self.table[name].cast(float).to_numpy()

    def codes(self, *names):
        """Of each row's combination of values; −1 if it has a gap."""
        joined = self.table.select(pl.concat_str(names, separator="|").rank("dense").cast(int) - 1)
        return joined.to_series().fill_null(-1).to_numpy()

    @cached_property
    def y(self):
        if not self.classifies:
            return self.numbers(TARGETS[self.loss]) * (2 if self.derive == "target" else 1)
        codes = self.codes(TARGETS[self.loss])
        return np.where(codes < 0, np.nan, 1 - codes if self.positive else codes)

    @cached_property
    def row_weights(self):
        return self.numbers("w") if self.weights else np.ones(ROWS)

    @cached_property
    def held(self):
        if self.holdout == "share":
            file, row = divmod(np.arange(ROWS), ROWS // 2 if self.format == "folder" else ROWS)
            return uniform(((file << 40) + row).astype(np.uint64), 0, Draw.HOLDOUT) < 0.2
        return (self.numbers("income") > 2.6) & bool(self.holdout)

    @cached_property
    def usable(self):
        """The rows that are wanted and weigh something."""
        return (self.numbers("z") < (1.5 if self.where else np.inf)) & (self.row_weights > 0)

    @cached_property
    def complete(self):
        """Those of them that lack nothing but features."""
        groups = [self.codes(name) >= 0 for name in chain(self.clusters, *self.absorbed)]
        return np.all([self.usable, ~np.isnan(self.y), *groups], axis=0)

    @cached_property
    def training(self):
        """Absorbed effects leave out singletons, and levels with no counts, until none is left."""
        rows, before = self.complete & ~self.held & ~np.isnan(sum(self.columns.values())), None
        while not np.array_equal(rows, before):
            before = rows
            for codes in (self.codes(*names) + 1 for names in self.absorbed):
                rows = rows & (np.bincount(codes, rows)[codes] > 1)
                if self.loss == "poisson":
                    rows &= np.bincount(codes, np.where(rows, self.y, 0))[codes] > 0
        return rows

    def within(self, key):
        """The rows of one group of `by`."""
        tests = (pl.col(name) == value for name, value in zip(listed(self.by), key, strict=True))
        return self.table.select(pl.all_horizontal(pl.repeat(True, ROWS), *tests)).to_numpy()[:, 0]

    def factor(self, name):
        """The columns that a column of the table gives, by name."""
        sample = self.usable & ~self.held
        if name == "age" and self.spline:
            age, knots = self.numbers(name), self.spline
            knots = np.quantile(age[sample], np.linspace(0, 1, 4)) if knots == 3 else knots
            basis = in_memory.natural_spline(age, knots)
            return {f"ns(age)[{j}]": own for j, own in enumerate(basis.T, 1)}
        if name == "size" and self.bins:
            size, edges = self.numbers(name), self.bins
            edges = np.ceil(np.quantile(size[sample], [1 / 3, 2 / 3])) if edges == 3 else edges
            bounds = zip([-np.inf, *edges], [*edges, np.inf], strict=True)
            return {f"size=[{a:g}, {b:g})": 1.0 * ((a <= size) & (size < b)) for a, b in bounds}
        if name in self.labelled:
            labels = self.table[name].cast(str).str.strip_chars()
            labels = labels.fill_null("(missing)") if self.missing == "mean" else labels
            levels = labels.drop_nulls().unique().sort()
            return {f"{name}={own}": (labels == own).cast(float).to_numpy() for own in levels}
        values = self.numbers(name)
        if self.missing == "mean":
            values = np.where(
                np.isnan(values), np.nanmean(values[self.complete & ~self.held]), values
            )
        return {name: values}

    @cached_property
    def columns(self):
        """Every term that the model could have, by the sorted names of its parts."""
        columns = {("(intercept)",): np.ones(ROWS)} if self.intercept is None else {}
        for term in self.terms + [("d",)] * bool(self.instruments):
            for parts in product(*(self.factor(name).items() for name in term)):
                names, values = zip(*parts, strict=True)
                if self.hash_bits and "=" in "".join(names):
                    names, values = (slot_of(names, self.hash_bits),), [math.prod(values)]
                    values[0] = values[0] + columns.get(names, 0)
                columns[tuple(sorted(names))] = math.prod(values)
        return columns


def listed(text):
    return text.split(",") if text else []


@cache
def slot_of(parts, bits):
    """From a fit of this term alone, as a slot depends only on names, labels and the bits."""
    cells = [part.partition("=") for part in parts]
    row = {name: [label.strip("[").split(",")[0] or 1.0] for name, _, label in cells}
    terms = {"interact": [list(row)], "features": []} if len(row) > 1 else {"features": list(row)}
    options = {
        "hash_bits": bits,
        "intercept": False,
        "categorical": [n for n, is_, _ in cells if is_],
    }
    (name,) = streamreg.fit(pl.DataFrame(row), [1.0], **terms, **options).coef
    return name
