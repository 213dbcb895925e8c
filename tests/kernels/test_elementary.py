import numpy as np
from numpy.testing import assert_array_equal, assert_array_max_ulp

from streamreg.kernels.compiler import summing_kernel
from streamreg.kernels.elementary import exp, log, log1p


@summing_kernel
def _each(x):
    """Compiled with leave to reorder sums, which must not reach into the helpers."""
    out = np.empty((3, len(x)))
    for i in range(len(x)):
        out[0, i], out[1, i], out[2, i] = exp(x[i]), log(x[i]), log1p(x[i])
    return out


def test_exp_is_numpys():
    rng = np.random.default_rng(0)
    x = np.concatenate([rng.uniform(-745, 709, 10**5), rng.normal(size=10**5), [0.0, 1e-300]])
    assert_array_max_ulp(_each(x)[0], np.exp(x), 2)
    edges = np.array([-np.inf, -1e300, -746, 710, 1e300, np.inf, np.nan])
    assert_array_equal(_each(edges)[0], [0, 0, 0, np.inf, np.inf, np.inf, np.nan])


def test_the_logarithms_are_numpys():
    rng = np.random.default_rng(0)
    x = np.exp(np.concatenate([rng.uniform(-700, 700, 10**5), rng.normal(size=10**5) ** 5 / 10]))
    assert_array_max_ulp(_each(x)[1], np.log(x), 2)
    assert_array_max_ulp(_each(x)[2], np.log1p(x), 2)
