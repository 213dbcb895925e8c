"""Matching late labels to the records that wait for them.

Each line of input takes the next place in a queue, so the oldest record is at its head. The hash
table of ids is chained through the queue, from the newest place to the oldest, as an LZ77
compressor's is. Nothing need be deleted from it, as a chain ends where it passes the head.
"""

import numpy as np

from streamreg.kernels.compiler import Array, borrowing_kernel, helper, kernel
from streamreg.kernels.hashes import hash_label, is_plain

# What a line is: a record without a target; a target alone; both; or a record that is bad.
RECORD, LABEL, COMPLETE, BAD = range(4)

# The rows of `queue`, which has a column for each place.
(
    KEY,  # The hash of the line's id, or zero if it has none.
    BYTES,
    WAITING,
    NUMBER,  # The count of records, with this one.
    EARLIER,  # The place before this one in its chain, or −1.
    QUEUE_FIELDS,
) = range(6)

# In `counts`. The places from TIMED on came while the clock was in doubt, and have no time yet.
HEAD, TAIL, TIMED, RECORDS, HELD, HELD_BYTES, COUNTS = range(7)
# In `limits`.
MOST_RECORDS, MOST_SECONDS, MOST_BYTES = range(3)

# A step is an action, the place of the record that it is done to, and the line that caused it.
ACTION, PLACE, LINE, STEP_FIELDS = range(4)
(
    ANSWER,  # As if there were no ids.
    SERVE,  # Predict the record, which is then held.
    LEARN,  # Its label has come.
    EXPIRE,
    CROWD_OUT,  # As EXPIRE, but for want of memory.
    REPLACE,  # A newer record has its id.
    UNMATCHED,  # The line is a label that has no record.
) = range(7)
EXPIRIES = (EXPIRE, CROWD_OUT)


@borrowing_kernel
def match(
    kinds: Array,
    times: Array,
    limits: Array,
    queue: Array,
    since: Array,
    chains: Array,
    counts: Array,
    steps: Array,
) -> int:
    """Write the steps that these lines call for, and return how many they are.

    The lines' keys and bytes are in `queue` already. `since` is when each place began to wait.
    """
    taken = 0
    for line in range(len(kinds)):
        kind, place, now = kinds[line], counts[TAIL], times[line]
        while counts[TIMED] <= place and not np.isnan(now):
            since[counts[TIMED]] = now
            counts[TIMED] += 1
        taken = _expire(now, limits, queue, since, counts, steps, taken, line)

        key = queue[KEY, place]
        found = _find(key, queue, chains, counts[HEAD]) if kind != BAD else -1
        if found >= 0:
            _release(found, queue, counts)
            taken = _step(steps, taken, REPLACE if kind == RECORD else LEARN, found, line)
        queue[WAITING, place] = holds = kind == RECORD and key != 0
        if kind == RECORD or found < 0:
            action = UNMATCHED if kind == LABEL else SERVE if holds else ANSWER
            taken = _step(steps, taken, action, place, line)
            counts[RECORDS] += kind in (RECORD, COMPLETE)
        if holds:
            queue[NUMBER, place] = counts[RECORDS]
            _chain(place, queue, chains)
            counts[HELD] += 1
            counts[HELD_BYTES] += queue[BYTES, place]
        counts[TAIL] += 1
        taken = _expire(now, limits, queue, since, counts, steps, taken, line)
    return taken


@borrowing_kernel
def chain_all(count: int, queue: Array, chains: Array) -> None:
    for place in range(count):
        _chain(place, queue, chains)


@kernel
def key_of(text: bytes, offsets: Array) -> int:
    """The hash of one id, or zero if its label would need normalizing. `offsets` is scratch."""
    offsets[0], offsets[1] = 0, len(text)
    label = np.frombuffer(text, np.uint8), offsets
    return hash_label(label, 0, 0) if is_plain(label, 0) else 0


@helper
def _chain(place: int, queue: Array, chains: Array) -> None:
    chain = queue[KEY, place] & (len(chains) - 1)
    queue[EARLIER, place], chains[chain] = chains[chain], place


@helper
def _find(key: int, queue: Array, chains: Array, head: int) -> int:
    """The place of the record that waits under this key, or −1."""
    place = chains[key & (len(chains) - 1)]
    while place >= head and queue[KEY, place] != key:
        place = queue[EARLIER, place]
    return int(place) if place >= head and queue[WAITING, place] else -1


@helper
def _expire(
    now: float,
    limits: Array,
    queue: Array,
    since: Array,
    counts: Array,
    steps: Array,
    taken: int,
    line: int,
) -> int:
    """Move the head up to the oldest record that may go on waiting."""
    while counts[HEAD] < counts[TAIL]:
        place = counts[HEAD]
        if queue[WAITING, place]:
            is_late = now - since[place] > limits[MOST_SECONDS]
            is_late |= counts[RECORDS] - queue[NUMBER, place] >= limits[MOST_RECORDS]
            if not is_late and counts[HELD_BYTES] <= limits[MOST_BYTES]:
                break
            _release(place, queue, counts)
            taken = _step(steps, taken, EXPIRE if is_late else CROWD_OUT, place, line)
        counts[HEAD] += 1
    return taken


@helper
def _release(place: int, queue: Array, counts: Array) -> None:
    queue[WAITING, place] = False
    counts[HELD] -= 1
    counts[HELD_BYTES] -= queue[BYTES, place]


@helper
def _step(steps: Array, taken: int, action: int, place: int, line: int) -> int:
    steps[taken, ACTION], steps[taken, PLACE], steps[taken, LINE] = action, place, line
    return taken + 1
