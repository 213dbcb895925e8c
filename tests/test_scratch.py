import os
import stat
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

import streamreg
from streamreg import scratch, storage
from streamreg.scratch import Scratch, remove_abandoned

WRITER = """
import sys
from streamreg.storage import atomic_output
with atomic_output(sys.argv[1]) as file:
    file.write(b"slow")
    print("begun", flush=True)
    input()
"""


def writing(path):
    """A process that is in the middle of writing `path`, and goes on when it is sent a line."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    process = subprocess.Popen([sys.executable, "-c", WRITER, path], **pipes)
    assert process.stdout.readline().strip() == b"begun"
    return process


def test_the_next_output_removes_a_killed_draft_and_nothing_else(tmp_path):
    mine = [".streamreg-notes.tmp", ".streamreg-notes.tmp.lock", ".out.csv.1234abcd.tmp"]
    for name in mine:
        (tmp_path / name).touch()
    with writing(tmp_path / "live.csv") as live, writing(tmp_path / "out.csv") as killed:
        killed.kill()
        killed.wait()
        storage.write_bytes(tmp_path / "out.csv", b"new")
        live.communicate(b"\n")
    assert sorted(os.listdir(tmp_path)) == sorted([*mine, "live.csv", "out.csv"])
    assert (tmp_path / "live.csv").read_bytes() == b"slow"


def test_the_next_fit_removes_a_killed_copy_of_standard_input(table, tmp_path, monkeypatch):
    table.write_csv(data := tmp_path / "data.csv")
    (folder := tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    command = [sys.executable, "-m", "streamreg", "fit", "-", "--target", "y"]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as process:
        while not (copies := list(folder.glob(".streamreg-*/0"))):
            assert process.poll() is None
            time.sleep(0.01)
        streamreg.fit(data, target="y", features="x")
        assert copies[0].exists()
        process.kill()
    streamreg.fit(data, target="y", features="x")
    assert not list(folder.glob("*streamreg*"))


def test_another_hosts_files_are_removed_only_when_old(tmp_path, monkeypatch):
    with writing(tmp_path / "out.csv") as killed:
        killed.kill()
    monkeypatch.setattr(scratch, "_HOST", "another")
    remove_abandoned(str(tmp_path))
    (lock,) = tmp_path.glob("*.lock")
    os.utime(lock, (0, 0))
    remove_abandoned(str(tmp_path))
    assert not os.listdir(tmp_path)


def test_it_is_private_and_goes_when_dropped(tmp_path):
    file, folder = Scratch(str(tmp_path)), Scratch(str(tmp_path))
    file.create_file().close()
    folder.create_folder()
    Path(folder.name, "part").touch()
    remove_abandoned(str(tmp_path))
    assert [stat.S_IMODE(os.stat(one.name).st_mode) for one in (file, folder)] == [0o600, 0o700]
    del file, folder
    assert not os.listdir(tmp_path)


def test_an_output_has_the_usual_permissions(tmp_path):
    storage.write_bytes(tmp_path / "output", b"")
    (tmp_path / "plain").touch()
    assert (tmp_path / "output").stat().st_mode == (tmp_path / "plain").stat().st_mode


@pytest.mark.parametrize("error", [NotImplementedError, OSError])
def test_a_file_system_without_locks_can_be_written_to(tmp_path, monkeypatch, error):
    def refuse(*arguments, **options):
        raise error

    monkeypatch.setattr("filelock.FileLock.acquire", refuse)
    storage.write_bytes(tmp_path / "output", b"new")
    assert os.listdir(tmp_path) == ["output"]
