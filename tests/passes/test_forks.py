import os
import subprocess
import sys

import pytest

SCRIPT = """
import multiprocessing
import polars as pl
import streamreg

columns = {"x": [1.0, 2, 4, 8, 9], "g": list("babab"), "y": [1.0, 3, 2, 7, 5]}

def attempt(code):
    try:
        eval(code)
    except streamreg.UsageError as error:
        return "refused" if "spawn" in str(error) else str(error)
    return "ran"

def in_a_child(code):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply_async(attempt, [code]).get(60)

with open("data.csv", "w") as file:
    file.write("x,g,y\\n1,b,1\\n2,a,3\\n4,b,2\\n8,a,7\\n9,b,5\\n")
with open("config.yaml", "w") as file:
    file.write("data: data.csv\\ntarget: y\\noutput: results\\n")
assert in_a_child("streamreg.fit('data.csv', target='y')") == "ran"
model = streamreg.fit("data.csv", target="y")
frame = pl.DataFrame(columns)
for code in [
    "streamreg.fit('data.csv', target='y')",
    "streamreg.fit(columns, target='y')",
    "streamreg.fit(iter([frame]), target='y')",
    "model.predict(frame)",
    "model.evaluate('data.csv')",
    "model.update(frame)",
    "streamreg.merge([model, model])",
    "streamreg.run('config.yaml')",
    "streamreg.write_report(model, 'data.csv', 'report.html')",
    "streamreg.OnlineRegressor(target='y').learn_many('data.csv')",
    "streamreg.OnlineRegressor(target='y').learn_many(frame)",
    "streamreg.OnlineRegressor(target='y').learn_many([{'x': 1, 'y': 2}])",
    "streamreg.OnlineRegressor(target='y').learn_one({'x': 1, 'y': 2})",
]:
    assert in_a_child(code) == "refused", code
assert model.evaluate("data.csv").rows == 5
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_forked_after_a_fit_is_told_to_use_spawn(tmp_path):
    subprocess.run([sys.executable, "-c", SCRIPT], cwd=tmp_path, check=True)
