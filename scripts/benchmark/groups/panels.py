"""Absorbed effects of a million workers, 43,478 firms and ten years, with errors by firm."""

import os
import shutil
from importlib.util import find_spec

from ..case import Case, Contender, fit
from ..data.dataset import Dataset
from ..data.panels import YEARS, dataset, panel, ring, shuffled_with_text_ids, simple, sticky
from ..targets import US, agree, faster, flat_memory, memory

MODEL = {"absorb": ["worker", "firm", "year"], "cluster": "firm"}
SHORTER = "a tenth of the rows"


def _installed_peers() -> dict[str, Contender]:
    """fixest is r-fixest on conda-forge, with r-nanoparquet. RSCRIPT can name its Rscript."""
    rscript = shutil.which(os.environ.get("RSCRIPT", "Rscript"))
    peers = {
        "fixest": (rscript, Contender("peers.fixest.absorbed", rscript=rscript)),
        "pyfixest": (find_spec("pyfixest"), Contender("peers.pyfixest_within.absorbed")),
        "hdfe-stream": (find_spec("hdfe_stream"), Contender("peers.hdfe_stream.absorbed")),
    }
    return {label: peer for label, (found, peer) in peers.items() if found}


def _against_peers(name: str, about: str, data: Dataset, times: int, **settings: str) -> Case:
    peers = _installed_peers()
    compared = [faster(times, *peers), agree(5, *peers)] if peers else []
    contenders, targets = {US: fit(), **peers}, [*compared, memory(768)]
    about = f"{about} fixest's time leaves out reading."
    return Case(f"panel-{name}", about, data, contenders, targets, MODEL | settings)


def _longer(name: str, data: Dataset, longer: Dataset) -> Case:
    return Case(
        f"panel-{name}-longer",
        "Ten times the rows on the same workers and firms.",
        longer,
        {US: fit(), SHORTER: fit(data=data)},
        [memory(768), flat_memory(SHORTER)],
        MODEL,
    )


SIMPLE, RING, STICKY = (dataset(kind.__name__, panel(kind)) for kind in (simple, ring, sticky))
CASES = [
    _against_peers("simple", "Each row's firm is random.", SIMPLE, 2),
    _against_peers("ring", "Each firm is connected only to its neighbours in a ring.", RING, 6),
    _against_peers("sticky", "Few workers move, and nearly all within their region.", STICKY, 6),
    *(
        _against_peers(
            f"{name}-shuffled",
            f"As panel-{name}, with the rows shuffled and ids as text.",
            dataset(f"{name}_shuffled", shuffled_with_text_ids(data.recipe)),
            6,
        )
        for name, data in (("ring", RING), ("sticky", STICKY))
    ),
    _against_peers(
        "counts",
        "Poisson regression on a sticky panel.",
        dataset("counts", panel(sticky, counts=True), 1_000_000),
        4,
        loss="poisson",
    ),
    _longer("sticky", STICKY, dataset("sticky_longer", panel(sticky, 10 * YEARS), 100_000_000)),
]
