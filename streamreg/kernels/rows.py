"""Hashes of rows and labels."""

import numpy as np

from streamreg.kernels.compiler import Array, helper, kernel


@helper
def _mix(value: np.uint64) -> np.uint64:
    """The SplitMix64 finalizer (Steele, Lea and Flood, 2014), which is one-to-one."""
    value = (value ^ (value >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return value ^ (value >> np.uint64(31))


@kernel
def scramble(keys: Array, seed: int, stream: int) -> Array:
    """Uniform 64-bit numbers that depend only on each key, the seed and the stream's number."""
    salt = _mix(_mix(np.uint64(seed) + np.uint64(1)) + np.uint64(stream))
    out = np.empty_like(keys)
    for i in range(len(keys)):
        out[i] = _mix(keys[i] * np.uint64(0x9E3779B97F4A7C15) + salt)
    return out


@kernel
def hash_strings(text: Array, offsets: Array, out: Array) -> None:
    """Our own hash, as the libraries' may change between versions and move the holdout."""
    for i in range(len(out)):
        value = np.uint64(offsets[i + 1] - offsets[i])
        for position in range(offsets[i], offsets[i + 1]):
            value = _mix(value + np.uint64(text[position]) + np.uint64(1))
        out[i] = value
