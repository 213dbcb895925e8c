import os
import stat

import pytest

from streamreg import storage
from streamreg.errors import DataError, StorageError, UsageError


def save(path, content=b"new", error=None):
    with storage.atomic_output(path) as file:
        file.write(content)
        if error:
            raise error


def test_output_makes_its_folders(tmp_path):
    save(path := tmp_path / "a/b/model.json")
    assert storage.exists(path)
    assert storage.read_bytes(path.as_uri()) == b"new"


def test_an_interrupt_leaves_the_old_output_and_nothing_else(tmp_path):
    save(path := tmp_path / "model.json", b"old")
    with pytest.raises(KeyboardInterrupt):
        save(path, error=KeyboardInterrupt)
    assert path.read_bytes() == b"old"
    assert os.listdir(tmp_path) == ["model.json"]


def test_replacing_keeps_permissions_and_links(tmp_path):
    save(path := tmp_path / "model.json", b"old")
    path.chmod(0o640)
    (link := tmp_path / "latest.json").symlink_to(path)
    save(link)
    assert (path.read_bytes(), stat.S_IMODE(path.stat().st_mode)) == (b"new", 0o640)
    assert link.is_symlink()


def test_standard_output_is_written_through(capfd):
    save("/dev/stdout")
    assert capfd.readouterr().out == "new"


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_disk():
    with pytest.raises(StorageError, match="Cannot write /dev/full: No space"):
        save("/dev/full")


@pytest.mark.parametrize("name", ["", "file/model.json"])
def test_a_place_that_cannot_hold_a_file(name, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(StorageError, match=f"Cannot write {tmp_path}"):
        save(tmp_path / name)


def test_reading_an_absent_file(tmp_path):
    with pytest.raises(DataError, match="There is no file"):
        storage.read_bytes(tmp_path / "absent")


def test_an_input_is_not_overwritten_under_another_name(tmp_path):
    (data := tmp_path / "data.csv").touch()
    (link := tmp_path / "link.csv").symlink_to(data)
    storage.refuse_overwrite(tmp_path / "other.csv", [data])
    with pytest.raises(UsageError, match="also an input"):
        storage.refuse_overwrite(link, [data])
    with pytest.raises(UsageError, match="also an input"):
        storage.refuse_overwrite("s3://key:secret@bucket/a.csv", ["s3://bucket/a.csv"])


@pytest.mark.parametrize(
    ("path", "shown"),
    [
        ("s3://key:se/cret@bucket/a.csv", "s3://bucket/a.csv"),
        ("s3://bucket/a.csv?token=secret", "s3://bucket/a.csv"),
        ("s3://bucket/me@home/part-?.csv", "s3://bucket/me@home/part-?.csv"),
        ("data/me@home?x=1.csv", "data/me@home?x=1.csv"),
    ],
)
def test_redact(path, shown):
    assert storage.redact(path) == shown


def test_only_passing_failures_are_retried(monkeypatch):
    def request():
        if failures:
            raise failures.pop()
        return "answer"

    monkeypatch.setattr(storage, "_RETRY_SECONDS", (0, 0))
    failures = [OSError("connection reset")] * 2
    assert storage.with_retries(request) == "answer"
    failures = [OSError("AWS Error ACCESS_DENIED")]
    with pytest.raises(OSError, match="ACCESS_DENIED"):
        storage.with_retries(request)


@pytest.mark.parametrize(
    ("folder", "path", "joined"),
    [
        ("runs", "a/model.json", "runs/a/model.json"),
        ("s3://bucket/runs/?region=eu", "../a.csv", "s3://bucket/a.csv?region=eu"),
        ("s3://key:se/cret@bucket", "part-?.csv", "s3://key:se/cret@bucket/part-?.csv"),
        ("s3://bucket/runs", "/data/a.csv", "/data/a.csv"),
        ("runs", "gs://bucket/a.csv", "gs://bucket/a.csv"),
    ],
)
def test_join(folder, path, joined):
    assert storage.join(folder, path) == joined
