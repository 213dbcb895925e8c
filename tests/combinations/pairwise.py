"""Covering designs: few cases that hold every pair of values between them."""

import random
from itertools import combinations, product


def pairs_of(dimensions):
    """Each pair of values of two dimensions, as a dict."""
    for a, b in combinations(dimensions, 2):
        for first, second in product(dimensions[a], dimensions[b]):
            yield {a: first, b: second}


def covering(dimensions, pairs, clashing, costly, seed):
    """Cases that hold all of `pairs` but those in `clashing`, by a greedy search.

    A value that is in `costly` is taken only where it covers more than the others.
    """
    rng = random.Random(seed)
    forbidden = {frozenset(pair.items()) for pair in clashing}
    wanted = [tuple(pair.items()) for pair in pairs if pair not in clashing]
    rng.shuffle(wanted)
    uncovered = set(map(frozenset, wanted))

    def completed(case):
        """With the value of each further dimension that covers most; None at a dead end."""
        for name in rng.sample(list(dimensions), len(dimensions)):
            if name not in case:
                gains = {}
                for value in dimensions[name]:
                    new = {frozenset([(name, value), other]) for other in case.items()}
                    if not new & forbidden:
                        tiebreak = 0 if (name, value) in costly else rng.random()
                        gains[value] = len(new & uncovered) + tiebreak
                if not gains:
                    return None
                case[name] = max(gains, key=gains.get)
        return {name: case[name] for name in dimensions}

    for pair in wanted:
        if frozenset(pair) in uncovered:
            case = next(filter(None, (completed(dict(pair)) for _ in range(1000))), None)
            assert case, f"No case can hold {pair}."
            uncovered -= set(map(frozenset, combinations(case.items(), 2)))
            yield case
