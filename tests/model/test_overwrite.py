from concurrent.futures import ThreadPoolExecutor

import pytest

import streamreg
from streamreg import storage
from streamreg.model.overwrite import owning
from tests.sources.conftest import bucket  # noqa: F401
from tests.tables import trips

TABLE = trips(50)
OPTIONS = {"target": "y", "features": "x"}


@pytest.fixture(scope="module")
def model():
    return streamreg.fit(TABLE, **OPTIONS)


@pytest.fixture(params=["local", "remote"])
def folder(request, tmp_path):
    if request.param == "local":
        return str(tmp_path)
    return f"{request.getfixturevalue('bucket')}/{tmp_path.name}"


def unread():
    raise AssertionError("The data was read before the output was checked.")
    yield


WRITERS = {
    "fit": lambda model, data, path: streamreg.fit(data, output=path, **OPTIONS),
    "update": lambda model, data, path: model.update(data, output=path),
    "merge": lambda model, data, path: streamreg.merge([model], output=path),
    "save": lambda model, data, path: model.save(path),
    "predict": lambda model, data, path: model.predict_to(data, path),
    "report": lambda model, data, path: streamreg.write_report(model, data, path),
}


@pytest.mark.parametrize("command", WRITERS)
def test_an_output_replaces_only_an_empty_file_or_its_own_kind(command, model, folder):
    write, path = WRITERS[command], f"{folder}/feb.csv"
    for mine in (b"x,prediction_2024\n1,2\n", b'{"format_version": 1, "x": 2}\n'):
        storage.write_bytes(path, mine)
        with pytest.raises(streamreg.UsageError, match=r"feb\.csv is not a"):
            write(model, unread(), path)
        assert storage.read_bytes(path) == mine
    storage.write_bytes(path, b"")
    write(model, TABLE, path)
    write(model, TABLE, path)
    assert storage.read_bytes(path)


@pytest.mark.parametrize("suffix", ["tsv", "csv.gz", "ndjson", "jsonl.zst", "parquet", "arrow"])
def test_predictions_are_recognized_in_each_format(suffix, model, folder):
    path = f"{folder}/out.{suffix}"
    assert model.predict_to(TABLE, path, where="x > 1e9") == 0
    for options in ({"keep": ["g", "x"], "interval": 0.9}, {}, {"keep": "x"}):
        assert model.predict_to(TABLE, path, **options) == 50
    with pytest.raises(streamreg.UsageError, match="also an input"):
        model.predict_to(path, path)
    with storage.atomic_output(path) as file:
        (TABLE.write_ipc if suffix == "arrow" else TABLE.write_parquet)(file)
    with pytest.raises(streamreg.UsageError, match="not a table of predictions"):
        model.predict_to(TABLE, path)


@pytest.mark.parametrize("command", ["fit", "update", "merge", "save"])
def test_only_its_owner_saves_to_a_streams_file(command, model, tmp_path):
    write, path = WRITERS[command], str(tmp_path / "live.json")
    with owning(path), ThreadPoolExecutor(1) as other:
        with pytest.raises(streamreg.StorageError, match="already using"):
            other.submit(write, model, unread(), path).result()
        model.save(path)
        with pytest.raises(streamreg.StorageError, match="already using"):
            other.submit(write, model, unread(), path).result()
    write(model, TABLE, path)
    assert streamreg.load(path).rows == (100 if command == "update" else 50)
