import numpy as np
import pytest
from numpy.testing import assert_allclose

from streamreg.families import family_named
from streamreg.passes.accumulators.fused import add_gradient
from streamreg.terms.design import Design
from streamreg.terms.factors import Category, Power
from streamreg.terms.numbers import Numbers
from streamreg.terms.recipe import Recipe
from streamreg.terms.rows import Rows
from streamreg.terms.space import Space

STORAGE = {
    "columns": Numbers.of,
    "records": lambda x: Numbers.of_records(x.T.copy(), len(x)),
    "chosen": lambda x: Numbers.of(x.repeat(2, axis=1)).at(2 * np.arange(x.shape[1])),
}


@pytest.mark.parametrize("storage", STORAGE)
@pytest.mark.parametrize("count", [0, 5, 2500])
@pytest.mark.parametrize(("width", "products"), [(0, False), (1, False), (4, False), (6, True)])
def test_against_a_design_matrix(storage, count, width, products):
    rng, powers = np.random.default_rng(width), [Power(f"x{j}") for j in range(width)]
    terms = [(factor,) for factor in [*powers, Category("g")]]
    terms += [(powers[0], Category("g"))] if width else []
    terms += [(powers[0], powers[1])] if products else []
    design, shift = Design(Recipe(target="y", terms=tuple(terms), kinds={})), np.ones(width + 1)
    space = Space(design, [3], shift)
    x, codes = rng.uniform(0, 2, (width + 1, count)), rng.integers(0, 3, (1, count), np.int32)
    weights, offset = rng.uniform(1, 2, (2, count))
    rows = Rows(STORAGE[storage](x), codes, weights, np.zeros(count, np.uint64), offset=offset)
    dense = np.array([(x - 1)[list(monomial)].prod(axis=0) for monomial in design.monomials])
    dense[design.target] = 0.0
    levels = codes == np.arange(3)[:, None]
    matrix = np.vstack([dense, *(levels * dense[block.multiplier] for block in design.blocks)])
    beta, total = 0.3 * rng.normal(size=space.size), np.ones(space.size)

    scores, cost = add_gradient(space, family_named("gamma"), beta, rows, total)

    assert_allclose(scores, beta @ matrix + offset, atol=1e-13)
    ratio = x[-1] / np.exp(scores)
    assert cost == pytest.approx(weights @ (ratio - 1 - np.log(ratio)), rel=1e-12)
    assert_allclose(total, 1 + matrix @ (weights * (1 - ratio)), atol=1e-9)
