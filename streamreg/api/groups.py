"""`GroupModels`: the result of a fit with `by`."""

from collections.abc import Collection, Iterator
from typing import Any, NoReturn

import polars as pl

from streamreg.api.model import Model
from streamreg.errors import DataError, UsageError, printable
from streamreg.estimators.least_squares.by_group import fit_of_group
from streamreg.model import file, group_tables
from streamreg.model.formatting import count_of
from streamreg.model.group_fits import REASONS
from streamreg.model.outputs import COEFFICIENTS, is_table_name, table_writer
from streamreg.model.overwrite import check_output
from streamreg.model.record import Fit
from streamreg.model.summary import figure_lines, formula, remarks, title
from streamreg.sources.values import as_labels
from streamreg.storage import AnyPath, atomic_output, redact
from streamreg.terms.levels import joined


class GroupModels(Model):
    """A model for each group. It predicts and evaluates each row with its own group's.

    >>> import streamreg
    >>> sales = {"store": [1, 1, 1, 2, 2, 2], "price": [1, 2, 4] * 2, "units": [9, 7, 3, 8, 7, 5]}
    >>> stores = streamreg.fit(sales, target="units", by="store")
    >>> round(stores[1].coef["price"]), round(stores[2].coef["price"])
    (-2, -1)
    >>> stores.table().shape
    (4, 9)
    """

    def __repr__(self) -> str:
        size = f"{count_of(len(self), 'group')}, {count_of(self.rows, 'row')}"
        return f"<streamreg.GroupModels of {self.target!r}: {size}>"

    def _repr_html_(self) -> str:
        return self.groups()._repr_html_()

    def __len__(self) -> int:
        return len(self.record.predictor.levels[-1])

    def __iter__(self) -> Iterator[Any]:
        """The groups' keys: values, or tuples of them if `by` has several columns."""
        keys = group_tables.keys_of(self.record)
        return keys.iter_rows() if keys.width > 1 else iter(keys.to_series())

    def __contains__(self, key: object) -> bool:
        return self._code(key) >= 0

    def __getitem__(self, key: object) -> Model:
        """The model of one group, as a fit on its rows alone would give it."""
        if (group := self._code(key)) < 0:
            raise KeyError(key)
        if reason := REASONS[int(group_tables.fits_of(self.record).reasons[group])]:
            raise DataError(f"The group {key!r} has no model: {reason}.")
        return Model(fit_of_group(self.record, group))

    @property
    def coef(self) -> NoReturn:  # type: ignore[override]
        """Each group has its own: see `table`, or index by a group."""
        raise UsageError("Each group has its own coefficients: use table(), or index by a group.")

    std_error = covariance = coef

    def groups(self) -> pl.DataFrame:
        """A row for each group: the `by` columns, `rows`, `rmse`, `r2`, and any `reason`."""
        return group_tables.overview(self.record)

    def table(self, level: float = 0.95) -> pl.DataFrame:
        """A row for each term of each group: the `by` columns, `rows`, and a `Model`'s table."""
        return pl.concat(group_tables.coefficient_tables(self.record, level))

    def summary(self, terms: str | Collection[str] = ()) -> str:
        """How each coefficient is spread over the groups. `terms` chooses among them."""
        fit = self.record
        digest = group_tables.digest(fit, [terms] if isinstance(terms, str) else terms)
        lines = [
            title(fit),
            f"Formula: {formula(fit)}",
            *digest,
            "",
            *figure_lines(fit),
            *remarks(fit),
        ]
        return "\n".join(map(printable, lines))

    def save(self, path: AnyPath) -> None:
        """Write the model file and its state; or, to a name such as x.csv or x.parquet, `table`."""
        if not is_table_name(redact(path)):
            file.save(self.record, path)
            return
        check_group_output(path)
        columns = [*self.record.predictor.recipe.by, *group_tables.COLUMNS]
        with atomic_output(path) as out, table_writer(out, redact(path), columns) as writer:
            for table in group_tables.coefficient_tables(self.record):
                writer.write(writer.render(table))

    def _interval(self, level: float | None) -> None:
        if level is not None:
            raise UsageError(
                "A model for each group has no prediction intervals. In Python, one group's has: "
                "models[key].predict(data, interval=0.9)."
            )

    def _code(self, key: object) -> int:
        parts = key if isinstance(key, tuple | list) else (key,)
        label = joined([as_labels(pl.Series([part])) for part in parts])
        return int(self.record.predictor.levels[-1].find(label)[0])


def model_of(record: Fit) -> Model:
    return GroupModels(record) if record.predictor.by else Model(record)


def check_group_output(path: AnyPath) -> None:
    """Refuse a path that `GroupModels.save` could not write, or where it would lose a file."""
    if is_table_name(redact(path)):
        check_output(path, COEFFICIENTS)
    else:
        file.check_output(path)
