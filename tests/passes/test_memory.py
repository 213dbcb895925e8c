"""The core promise: a fit from files takes the same memory at ten times the rows."""

import os
import subprocess
import sys

import numpy as np
import polars as pl
import pytest

import streamreg

ROWS, COLUMNS = 400_000, 8
# Linux's ru_maxrss would start at the size of the process that runs the tests.
SCRIPT = """
import re, sys, streamreg
model = streamreg.fit(sys.argv[1], target="y", threads=int(sys.argv[2]), memory=sys.argv[3])
print(model.rows, re.search(r"VmHWM:\\s*(\\d+) kB", open("/proc/self/status").read())[1])
"""


def write(path, part, copies):
    if path.suffix == ".parquet":
        pl.concat([part] * copies).write_parquet(path, row_group_size=len(part) // 4)
    else:
        header, body = part.write_csv().encode().split(b"\n", 1)
        with path.open("wb") as file:
            file.writelines([header + b"\n", *[body] * copies])


def peak_bytes(path, rows, threads=1, memory="4GB"):
    command = [sys.executable, "-c", SCRIPT, path, str(threads), memory]
    printed = subprocess.check_output(command, text=True)
    fitted, kilobytes = map(int, printed.split())
    assert fitted == rows
    return 1024 * kilobytes


@pytest.mark.skipif(not os.path.exists("/proc/self/status"), reason="reads Linux's peak memory")
@pytest.mark.parametrize("name", ["data.parquet", "data.csv"])
def test_ten_times_the_rows_take_the_same_memory(name, tmp_path):
    values = np.random.default_rng(0).integers(0, 40_000, (COLUMNS, ROWS)) / 8
    part = pl.DataFrame(dict(zip([*"abcdefg", "y"], values, strict=True)))
    write(path := tmp_path / name, part, 1)
    streamreg.fit(path, target="y")  # Compiling would add to the first peak, and hide growth.
    small = peak_bytes(path, ROWS)
    write(path, part, 10)
    large = peak_bytes(path, 10 * ROWS)
    assert peak_bytes(path, 10 * ROWS, threads=32, memory="500MB") < 500e6
    path.unlink()
    # The extra rows are 230 MB of values. The allocators' spare pages level off at about 35 MB.
    assert large - small < 9 * values.nbytes / 4
