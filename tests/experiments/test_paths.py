import pytest

import streamreg
from streamreg import storage
from tests.sources.conftest import bucket  # noqa: F401

pytestmark = pytest.mark.usefixtures("frame")


def test_paths_take_variables_and_the_record_keeps_their_values(config, tmp_path, monkeypatch):
    (tmp_path / "rows.parquet").rename(tmp_path / "${odd}.parquet")
    monkeypatch.setenv("ROOT", str(tmp_path))
    where = "\"group\" <> '${ROOT}'"
    first = streamreg.run(config(data="${ROOT}/$${odd}.parquet", output="${ROOT}/$x", where=where))
    assert (first.output, first.best.settings.where) == (f"{tmp_path}/$x", where)
    monkeypatch.delenv("ROOT")
    assert streamreg.run(tmp_path / "$x/resolved.yaml").best.coef == first.best.coef


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("output: ${UNSET}/x", "UNSET is not set"),
        ("output: ${EMPTY}/x", "EMPTY is not set, or is empty"),
        ("checkpoint: ${UNSET}", "UNSET is not set"),
        ("scheduler: tcp://${UNSET}:8786", "UNSET is not set"),
        ("output: ${EMPTY:-out}", "A variable is written"),
        ("test: [${EMPTY}/a.csv]", "in quotes"),
    ],
)
def test_mistakes(config, line, message, monkeypatch):
    monkeypatch.setenv("EMPTY", "")
    monkeypatch.delenv("UNSET", raising=False)
    with pytest.raises(streamreg.UsageError, match=f"line 3: .*{message}"):
        streamreg.run(config(f"data: rows.parquet\ntarget: y\n{line}\n"))


@pytest.mark.parametrize(
    ("data", "kept"),
    [
        ("s3://${KEY}:${SECRET}@data/rows.parquet?region=${REGION}", True),
        ("${URL}", True),
        ("s3://${KEY}:hunter2@data/rows.parquet", False),
    ],
)
def test_secrets_stay_out_of_the_output(bucket, config, data, kept, tmp_path, monkeypatch):  # noqa: F811
    storage.write_bytes(f"{bucket}/rows.parquet", (tmp_path / "rows.parquet").read_bytes())
    url = "s3://me:hunter2@data/rows.parquet"
    for name, value in {
        "KEY": "me",
        "SECRET": "hunter2",
        "REGION": "us-east-1",
        "URL": url,
    }.items():
        monkeypatch.setenv(name, value)
    first = streamreg.run(config(data=data))
    assert not [path for path in tmp_path.glob("out/**/*.*") if b"hunter2" in path.read_bytes()]
    assert (data in (tmp_path / "out/resolved.yaml").read_text()) == kept
    assert streamreg.run(tmp_path / "out/resolved.yaml").best.coef == first.best.coef
