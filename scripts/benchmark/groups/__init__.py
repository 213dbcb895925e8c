"""Every case, by subject."""

from . import (
    by_group,
    claims,
    classes,
    descent,
    describe,
    exact,
    experiments,
    formulas,
    ids,
    inference,
    live,
    online,
    scale,
    tables,
    untuned,
)

GROUPS = {
    module.__name__.rpartition(".")[2]: module.CASES
    for module in (
        exact,
        tables,
        describe,
        descent,
        online,
        live,
        ids,
        inference,
        claims,
        classes,
        formulas,
        by_group,
        experiments,
        scale,
        untuned,
    )
}
