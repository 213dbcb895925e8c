import numpy as np
import pytest

import streamreg
from streamreg.families import family_named
from streamreg.kernels.compiler import kernel
from streamreg.kernels.formulas import call_formula
from streamreg.settings.losses import LOSSES


@kernel
def _by_address(address, parameter, score, y):
    return call_formula(address, parameter, score, y)


@pytest.mark.parametrize("name", [name for name in LOSSES if not family_named(name).per_class])
def test_a_family_agrees_with_itself(name):
    parameter = 1.3 if name == "tweedie" else 0.7
    family, rng = family_named(name, parameter), np.random.default_rng(0)
    score, weights = rng.normal(0, 2, 200), rng.uniform(1, 2, 200)
    y = rng.integers(0, 2, 200).astype(float)
    y = np.where(family.accepts(y), y, 2.5)
    here, above, below = (
        np.array(family.evaluate(score + h, y, weights)) for h in (0, 1e-6, -1e-6)
    )
    np.testing.assert_allclose((above - below)[:2] / 2e-6, here[1:], rtol=1e-6, atol=1e-7)
    np.testing.assert_allclose(family.link(family.respond(score)), score)
    if family.log_link:
        at_mean = family.evaluate(score, family.respond(score), weights)
        np.testing.assert_allclose(family.expected_curvature(score, weights), at_mean[2])
    errors = family.errors.rows(parameter, score, y, weights)
    np.testing.assert_allclose(errors[0], weights * family.respond(score))
    assert family.cost_sum(score, y, weights) == pytest.approx(here[0].sum())
    assert family.sum_errors(score, y, weights) == pytest.approx(
        [*errors[1:].sum(axis=1), weights @ y - errors[0].sum()]
    )
    for formula, expected in ((family.derivatives, here), (family.errors, errors)):
        one = _by_address(formula.address, parameter, score[0], y[0])
        assert one == pytest.approx(expected[:, 0] / weights[0])
    assert {family.ranked_by, *family.headline} <= {*family.figures(np.ones(3), 0.5, 1.0)}


def test_a_loss_that_is_not_in_the_table_is_refused(table, tmp_path):
    with pytest.raises(streamreg.UsageError, match=r"loss cannot be 'hubr'\. Use squared.*huber"):
        streamreg.fit(table, target="y", loss="hubr")
    path = tmp_path / "model.json"
    streamreg.fit(table, target="y").save(path)
    path.write_text(path.read_text().replace('"squared"', '"hinge"'))
    with pytest.raises(streamreg.DataError, match="There is no loss 'hinge'"):
        streamreg.load(path)
