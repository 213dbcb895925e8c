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
    design, beta = terms.design, coefficients.copy()
    effects = _by_block(terms, beta)
    is_term = _by_block(terms, np.bincount(terms.places, minlength=terms.size) > 0)
    for block in sorted(design.wanted_blocks, reverse=True):  # So crossed ones come first.
        if not effects[block][~is_term[block]].any():
            continue
        if len(design.factors[block.factor]) == 2:
            _move_crossed(terms, effects, block)
            continue
        (effect,) = effects[block][~is_term[block]]
        effects[block] -= effect
        if block.multiplier or terms.settings.intercept:
            beta[block.multiplier] += effect
        else:  # The first category keeps every level, and so stands in for the intercept.
            assert terms.first_category
            effects[terms.first_category] += effect
    return beta


def _move_crossed(terms: Terms, effects: dict[Block, Array], block: Block) -> None:
    """Where one category is at its reference, a pair's effect is that of the other's level."""
    parts, codes = terms.design.factors[block.factor], terms.codes_within(block.factor)
    for own, other in ((0, 1), (1, 0)):
        if parts[own] in terms.contrasted(block):
            moved, pairs = np.zeros(terms.sizes[parts[other]]), effects[block]
            at_reference = codes[own] == terms.references[parts[own]]
            moved[codes[other][at_reference]] = pairs[at_reference]
            pairs -= moved[codes[other]]
            effects[Block(parts[other], 0)] += moved


def _by_block(terms: Terms, values: Array) -> dict[Block, Array]:
    """Views of each block's part of an array over the basis."""
    return dict(zip(terms.design.blocks, np.split(values, terms.blocks[:, 2])[1:], strict=True))
