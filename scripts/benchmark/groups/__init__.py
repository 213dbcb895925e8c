"""Every case, by subject."""

from . import descent, exact, experiments, inference, online, scale, tables, untuned

GROUPS = {
    module.__name__.rpartition(".")[2]: module.CASES
    for module in (exact, tables, descent, online, inference, experiments, scale, untuned)
}
