"""Reading a source as the driver does, and the files and servers that the tests read from."""

import pickle

import polars as pl
import pytest

from streamreg.settings import Settings
from streamreg.sources import Reading, open_source


def read_all(data, kinds=None, *, keep_empty=False, pickled=False, **values):
    """The columns in `kinds` (default: all, as their own kinds), checking each chunk on the way."""
    settings = Settings.parse(values)
    with open_source(data, settings) as source:
        kinds = kinds or {name: source.kind(name) for name in source.columns}
        reading = Reading(tuple(kinds.items()), settings.chunk_rows, keep_empty)
        frames, next_rows = [], {}
        for piece in source.pieces(reading):
            for chunk in (pickle.loads(pickle.dumps(piece)) if pickled else piece).chunks():
                assert 0 < chunk.rows <= (settings.chunk_rows or chunk.rows)
                assert chunk.first_row == next_rows.get(chunk.file, 0)
                next_rows[chunk.file] = chunk.first_row + chunk.rows
                frame = pl.DataFrame([pl.Series(n, c) for (n, _), c in chunk.columns.items()])
                assert frame.height == chunk.rows
                frames.append(frame.select(list(kinds)).cast({pl.Categorical: pl.String}))
    return pl.concat(frames, how="vertical_relaxed") if frames else pl.DataFrame()


@pytest.fixture
def read():
    return read_all


@pytest.fixture
def write(tmp_path):
    def write(content, name="data.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def small_blocks(monkeypatch):
    """Make a few kilobytes behave like a large file: a short head, many blocks, and kernels."""
    monkeypatch.setattr("streamreg.sources.text.reader.BLOCK_BYTES", 512)
    monkeypatch.setattr("streamreg.sources.text.reader.HEAD_BYTES", 512)
    monkeypatch.setattr("streamreg.sources.text.delimited_syntax.KERNEL_BYTES", 1)
    monkeypatch.setattr("streamreg.sources.text.ndjson.KERNEL_BYTES", 1)
    monkeypatch.setattr("streamreg.sources.text.cells.COMPILED_BYTES", 0)


@pytest.fixture(scope="module")
def bucket():
    """The URL of a bucket on an S3 server on the loopback interface."""
    server_module = pytest.importorskip("moto.server")
    from pyarrow.fs import S3FileSystem

    server = server_module.ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("AWS_ENDPOINT_URL_S3", raising=False)
        patch.setenv("AWS_ENDPOINT_URL", endpoint)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_ACCESS_KEY_ID", "testing")
        patch.setenv("AWS_SECRET_ACCESS_KEY", "testing")
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        S3FileSystem(endpoint_override=endpoint, allow_bucket_creation=True).create_dir("data")
        yield "s3://data"
    server.stop()
