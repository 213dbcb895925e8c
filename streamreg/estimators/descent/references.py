"""Descent learns an effect for every level. A model reports them against reference levels."""

import numpy as np

from streamreg.kernels.compiler import Array
from streamreg.terms.design import Block
from streamreg.terms.names import Terms


def with_references(terms: Terms, places: Array, variance: Array) -> Array:
    """The places, plus the reference levels that a dense term stands in for.

    Leaving a level out makes its block almost collinear with that term. With every level in,
    they are exactly collinear, which costs descent nothing.
    """
    design, extra = terms.design, np.zeros(terms.size, bool)
    for block, levels in _by_block(terms, extra).items():
        single = len(design.factors[block.factor]) == 1
        single &= block not in design.bag_blocks
        levels[:] = single and block in design.wanted_blocks and block.multiplier in places
    extra[terms.places] = False
    extra &= variance > 0
    extra[places] = True
    return np.flatnonzero(extra)


def against_references(terms: Terms, coefficients: Array) -> Array:
    """The same function, with each reference level's effect moved into the term that lacks it."""
    beta = coefficients.copy()
    effects = _by_block(terms, beta)
    is_term = _by_block(terms, np.bincount(terms.places, minlength=terms.size) > 0)
    for block in reversed(terms.wanted_blocks):  # Effects move only into earlier blocks.
        if not effects[block][~is_term[block]].any():
            continue
        for category, margin in terms.contrasted(block).items():
            others = [c for c in terms.design.factors[block.factor] if c != category]
            own, theirs = _cells(terms, others, [block, margin or block])
            at_reference = _codes(terms, block)[category] == terms.references[category]
            moved = np.zeros(len(own) + len(theirs))
            moved[own[at_reference]] = effects[block][at_reference]
            effects[block] -= moved[own]
            if margin:
                effects[margin] += moved[theirs]
            else:
                beta[block.multiplier] += moved[0]
    return beta


def _codes(terms: Terms, block: Block) -> dict[int, Array]:
    parts = terms.design.factors[block.factor]
    return dict(zip(parts, terms.codes_within(block.factor), strict=True))


def _cells(terms: Terms, categories: list[int], blocks: list[Block]) -> list[Array]:
    """For each block, a number for each level, the same where they agree in these categories."""
    codes, sizes = [_codes(terms, b) for b in blocks], [terms.sizes[b.factor] for b in blocks]
    cells = np.zeros(sum(sizes), np.int64)
    for category in categories:
        cells = cells * terms.sizes[category] + np.concatenate([own[category] for own in codes])
        cells = np.unique(cells, return_inverse=True)[1]
    return np.split(cells, sizes[:1])


def _by_block(terms: Terms, values: Array) -> dict[Block, Array]:
    """Views of each block's part of an array over the basis."""
    return dict(zip(terms.design.blocks, np.split(values, terms.blocks[:, 2])[1:], strict=True))
