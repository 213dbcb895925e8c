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
    interfaces,
    live,
    online,
    panels,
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
        panels,
        experiments,
        scale,
        untuned,
        interfaces,
    )
}
