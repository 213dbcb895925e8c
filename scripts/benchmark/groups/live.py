"""A live model, whose labels come late."""

from ..case import Case, Contender
from ..data import events
from ..data.catalog import RECORDS
from ..data.dataset import Dataset
from ..targets import US, agree, at_least, at_most, faster, flat_memory

LATE = RECORDS.but(file="late.ndjson", rows=500_000, write=events.late(2000))
USERS = Dataset(
    "users.ndjson",
    1_200_000,
    events.visits(1_000_000),
    ("x0",),
    events.late(2000, share=0.1),
    ("page", "user"),
)
STRANGERS = USERS.but(file="strangers.ndjson", rows=20_000_000, recipe=events.visits(None))
REGULARS = USERS.but(file="regulars.ndjson", rows=200_000, recipe=events.visits(5000))

# A tenth of the records get a label, so this wait holds 100,000 others.
CLICKS = {"loss": "logistic", "default_label": 0, "label_wait": 112_000}
FORGETFUL = CLICKS | {"label_wait": 1500, "half_life": 50_000}

CASES = [
    Case(
        "stream-late",
        "Records of 20 features, each with a label up to 2,000 records later.",
        LATE,
        {
            US: Contender("ours.live.stream", checked=True),
            "River": Contender("peers.river_late.stream"),
        },
        [
            faster(8, "River"),
            at_least(10, "digits", "digits of its metrics shared with its output", "{:.1f}"),
        ],
    ),
    Case(
        "stream-late-latency",
        "A line at a time, with a million levels and 100,000 held records, through three saves.",
        USERS,
        {US: Contender("ours.live.wait_for_answers", **CLICKS)},
        [at_most(50, "slowest_ms", "the longest wait for an answer", "{:.1f} ms")],
        warm_up=False,
    ),
    Case(
        "stream-late-memory",
        "Every record has a new id and a new user, and the users are hashed.",
        STRANGERS,
        {
            US: Contender("ours.live.stream", hash_bits=20, **CLICKS),
            "a fifth": Contender(
                "ours.live.stream", data=STRANGERS.but(rows=4_000_000), hash_bits=20, **CLICKS
            ),
        },
        [flat_memory("a fifth")],
        warm_up=False,
    ),
    Case(
        "stream-kills",
        "20 times `kill -9` at random, each resumed from the count of lines in the model's file.",
        REGULARS,
        {
            US: Contender("ours.live.survive_kills", kills=20, **FORGETFUL),
            "uninterrupted": Contender("ours.live.survive_kills", kills=0, **FORGETFUL),
        },
        [agree(14, "uninterrupted", fact="model")],
        warm_up=False,
    ),
]
