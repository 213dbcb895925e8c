"""These hashes choose holdouts and folds, so they must never change."""

import numpy as np
import pytest

from streamreg.kernels.hashes import hash_strings, scramble

GAMMA = 0x9E3779B97F4A7C15


def mix(value):
    for shift, factor in [(30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)]:
        value %= 2**64
        value = (value ^ value >> shift) * factor % 2**64
    return value ^ value >> 31


@pytest.mark.parametrize("keys", [[], [0], [1, 2, 2**63, 2**64 - 1], range(33)])
@pytest.mark.parametrize(("seed", "stream"), [(0, 0), (7, 3), (2**62, 1)])
def test_scramble_is_splitmix64(keys, seed, stream):
    assert mix(GAMMA) == 0xE220A8397B1DCDAF  # SplitMix64's first number from a state of zero.
    salt = mix(mix(seed + 1) + stream)
    found = scramble(np.array(keys, np.uint64), seed, stream)
    assert found.tolist() == [mix(key * GAMMA + salt) for key in keys]


@pytest.mark.parametrize("labels", [[], [""], ["a", "", "\0", "\0\0", "ab", "ba", "Zürich" * 50]])
def test_hash_strings(labels):
    encoded, expected = [label.encode() for label in labels], []
    for label in encoded:
        value = len(label)
        for byte in label:
            value = mix(value + byte + 1)
        expected.append(value)
    text = np.frombuffer(b"".join([b"skip", *encoded]), np.uint8)
    hash_strings(text, np.cumsum([4, *map(len, encoded)]), out := np.zeros(len(labels), np.uint64))
    assert out.tolist() == expected
    assert len(set(expected)) == len(labels)
