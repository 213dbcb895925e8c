"""`describe` beside reading alone."""

from ..case import Case, Contender
from ..data.catalog import FLIGHTS, TALL, TALLER
from ..data.dataset import Dataset
from ..targets import US, flat_memory, memory, within
from .exact import CSV
from .ids import CLICKS

READING = "reading alone"
DESCRIBE = "ours.describe.describe"


def _case(name: str, about: str, data: Dataset, reader: str, larger: Dataset | None = None) -> Case:
    contenders = {
        US: Contender(DESCRIBE),
        "with target": Contender(DESCRIBE, with_target=True),
        READING: Contender(reader),
    }
    targets = [within(1.3, READING), memory()]
    if larger:
        contenders["five times the rows"] = Contender(DESCRIBE, data=larger)
        targets.append(flat_memory(US, who="five times the rows"))
    return Case(f"describe-{name}", about, data, contenders, targets)


CASES = [
    _case("tall", "21 float64 columns in Parquet.", TALL, "peers.decoding.parquet", TALLER),
    _case(
        "clicks",
        "20 text columns of 10 to 3M possible labels, in Parquet.",
        CLICKS,
        "peers.decoding.parquet",
        CLICKS.but(file="clicks_copies", rows=5 * CLICKS.rows, write=TALLER.write),
    ),
    _case("flights", "Few levels and some gaps, in Parquet.", FLIGHTS, "peers.decoding.parquet"),
    _case("csv", "21 numeric columns in CSV.", CSV, "peers.polars.parse"),
]
