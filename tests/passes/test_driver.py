import gc
import os
import re
import shutil
import subprocess
import sys
import threading
import time
from concurrent.futures import wait
from functools import partial

import numpy as np
import polars as pl
import pytest

import streamreg
from streamreg.passes import driver
from streamreg.passes.accumulators.base import Accumulator
from streamreg.settings import Settings
from streamreg.sources import Kind, Reading, open_source
from streamreg.sources.base import LAYOUT
from tests.tables import assert_same_fit, trips

BASE = {"target": "y", "features": ["x", "g", "z"]}
FOLDED = [
    {"interact": "x*g", "precision": "high"},
    {"penalty": "lasso", "holdout": 0.1},
    {"se": "robust"},
    {"cluster": ["firm", "h"]},
    {"target": "won", "loss": "logistic"},
    {"target": "h", "loss": "multinomial", "cluster": "firm", "holdout": 0.1},
    {"target": "w", "features": ["x", "g"], "loss": "tweedie", "offset": "ln(z)", "cluster": "h"},
    {"target": "w", "loss": "poisson", "penalty": "ridge", "folds": 2},
    {"loss": "absolute"},
    {"solver": "batch"},
    {"solver": "batch", "target": "w", "loss": "poisson", "offset": "x / 9", "hash_bits": 10},
]
SEQUENTIAL = [
    {"solver": "sgd"},
    {"solver": "minibatch", "target": "h", "loss": "multinomial"},
    {"solver": "minibatch", "learning_rate": 0.05, "epochs": 2, "shuffle": False},
]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Sorted by a category, so that each file brings new levels."""
    folder = tmp_path_factory.mktemp("parts")
    for number, part in enumerate(trips(6000).sort("g", descending=True).iter_slices(500)):
        part.write_parquet(folder / f"{number:02}.parquet")
    return folder


@pytest.mark.parametrize("options", FOLDED + SEQUENTIAL)
def test_threads_and_chunks_change_nothing(files, options, as_if_large):
    model = streamreg.fit(files, **BASE | options, threads=4)
    assert streamreg.fit(files, **BASE | options, threads=1).coef == model.coef
    assert_same_fit(streamreg.fit(files, **BASE | options, chunk_rows=77), model)


class Crash(BaseException):
    pass


def crash_every(count, monkeypatch):
    """Save after each piece, and crash after every so many saves. Returns a list of the saves."""
    save, saves = driver.Checkpoint.save, []

    def save_then_crash(self, *args, **kwargs):
        self._due = 0
        save(self, *args, **kwargs)
        wait(self._writes)
        saves.append(1)
        if len(saves) % count == 0:
            raise Crash

    monkeypatch.setattr(driver.Checkpoint, "save", save_then_crash)
    return saves


def interrupt(command, after):
    with pytest.MonkeyPatch.context() as patch:
        crash_every(after, patch)
        with pytest.raises(Crash):
            command()


@pytest.mark.parametrize("options", FOLDED + SEQUENTIAL)
def test_resuming_from_any_point(files, options, tmp_path, monkeypatch, as_if_large):
    monkeypatch.setattr("streamreg.passes.spool._RUN_BYTES", 30_000)
    monkeypatch.setattr("streamreg.passes.spool._RANGE_BYTES", 50_000)
    expected = streamreg.fit(files, **BASE | options)
    saves = crash_every(5, monkeypatch)
    for _ in range(100):
        try:
            model = streamreg.fit(files, **BASE | options, checkpoint=tmp_path / "checkpoint")
            break
        except Crash:
            continue
    assert len(saves) > 10
    assert model.record.result() == expected.record.result()
    assert not list(tmp_path.iterdir())


def test_resuming_after_kill(files, tmp_path):
    options = BASE | {"solver": "sgd", "learning_rate": 1e-3, "epochs": 150}
    arguments = [
        f"--{name.replace('_', '-')}={','.join(value) if name == 'features' else value}"
        for name, value in options.items()
    ]
    folder = tmp_path / "checkpoint"
    command = [
        sys.executable,
        "-m",
        "streamreg",
        "fit",
        files,
        *arguments,
        f"--checkpoint={folder}",
    ]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while not (folder / "streamreg-pass-5").exists():
            assert process.poll() is None
            time.sleep(0.002)
        process.kill()
    with pytest.raises(streamreg.DataError, match="made with other settings"):
        streamreg.fit(files, **options, seed=1, checkpoint=folder)
    with pytest.raises(streamreg.DataError, match="made with other data"):
        streamreg.fit(files / "01.parquet", **options, checkpoint=folder)
    (folder / "notes.txt").write_text("mine")
    assert (
        streamreg.fit(files, **options, checkpoint=folder).coef
        == streamreg.fit(files, **options).coef
    )
    assert os.listdir(folder) == ["notes.txt"]


def test_a_file_that_changes_between_passes(table, tmp_path, monkeypatch):
    path, serve = tmp_path / "data.parquet", driver.Driver._serve
    table.write_parquet(path)

    def serve_then_change(self, requests):
        replies = serve(self, requests)
        table.with_columns(pl.col("y") + 1).write_parquet(path)
        return replies

    monkeypatch.setattr(driver.Driver, "_serve", serve_then_change)
    with pytest.raises(streamreg.DataError, match="changed"):
        streamreg.fit(path, **BASE, precision="high")


def test_long_work_logs_its_progress(files, caplog, monkeypatch):
    caplog.set_level("INFO", "streamreg")
    monkeypatch.setattr("streamreg.passes.progress._LOG_SECONDS", 1000)
    streamreg.fit(files, **BASE)
    assert "Reading" not in caplog.text
    monkeypatch.setattr("streamreg.passes.progress._LOG_SECONDS", 0)
    streamreg.fit(files, **BASE)
    assert re.search(r"Reading: 500 of about [56],\d{3} rows", caplog.text)


def test_an_error_stops_the_workers(files, tmp_path):
    before = threading.active_count()
    with pytest.raises(streamreg.DataError, match="infinite"):
        streamreg.fit(files, target="y", features="d", derive={"d": "ln(firm)"})
    assert threading.active_count() <= before


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-1])


def flip_a_bit(path, seed=0):
    content, rng = bytearray(path.read_bytes()), np.random.default_rng(seed)
    content[rng.integers(len(content))] ^= 1 << int(rng.integers(8))
    path.write_bytes(content)


def swap_with_pass_2(path):
    shutil.copy(path.with_name("streamreg-pass-2"), path)


@pytest.fixture
def interrupted(table, tmp_path, monkeypatch):
    """A fit that stopped in its last epoch, and the result that it should have."""
    monkeypatch.setattr("streamreg.passes.spool._RUN_BYTES", 30_000)
    monkeypatch.setattr("streamreg.passes.spool._RANGE_BYTES", 50_000)
    fit = partial(streamreg.fit, table, **BASE, solver="sgd", learning_rate=1e-3, epochs=3)
    interrupt(partial(fit, checkpoint=tmp_path / "checkpoint"), after=9)
    assert (tmp_path / "checkpoint/streamreg-pass-3").exists()
    return fit, fit().record.result()


@pytest.mark.parametrize("name", ["spool-0", "pass-1", "pass-3", "checkpoint.json"])
@pytest.mark.parametrize("damage", [os.remove, cut_short, flip_a_bit, swap_with_pass_2])
def test_what_is_damaged_is_done_again(interrupted, tmp_path, name, damage):
    fit, expected = interrupted
    damage(tmp_path / f"checkpoint/streamreg-{name}")
    assert fit(checkpoint=tmp_path / "checkpoint").record.result() == expected
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize("name", ["spool-0", "pass-1", "pass-2"])
def test_every_flipped_bit_is_noticed(interrupted, tmp_path, name, caplog):
    fit, expected = interrupted
    caplog.set_level("INFO", "streamreg")
    for seed in range(8):
        folder = shutil.copytree(tmp_path / "checkpoint", tmp_path / "copy")
        flip_a_bit(folder / f"streamreg-{name}", seed)
        assert fit(checkpoint=folder).record.result() == expected
    assert caplog.text.count("is damaged, so it is made again") == 8


def test_sound_passes_are_not_made_again(interrupted, tmp_path, monkeypatch):
    fit, expected = interrupted
    fold, made = driver.Driver._fold, []

    def note_then_fold(self, request, reading, jobs, skip, gauge):
        made.append((request.label, skip > 0))
        return fold(self, request, reading, jobs, skip, gauge)

    monkeypatch.setattr(driver.Driver, "_fold", note_then_fold)
    monkeypatch.delattr(os, "preadv", raising=False)  # As on Windows.
    assert fit(checkpoint=tmp_path / "checkpoint").record.result() == expected
    assert made[0] == ("Epoch 3", True)


def test_a_newer_checkpoint_is_left_alone(interrupted, tmp_path):
    (tmp_path / "checkpoint/streamreg-checkpoint.json").write_text('{"format_version": 99}')
    with pytest.raises(streamreg.DataError, match="a newer streamreg"):
        interrupted[0](checkpoint=tmp_path / "checkpoint")
    assert (tmp_path / "checkpoint/streamreg-pass-1").exists()


def test_a_pass_cut_into_other_pieces_starts_again(table, tmp_path, monkeypatch):
    table.write_csv(path := tmp_path / "data.csv")
    fit = partial(streamreg.fit, path, **BASE, checkpoint=tmp_path / "checkpoint")
    monkeypatch.setattr("streamreg.sources.text.reader.BLOCK_BYTES", 9000)
    interrupt(fit, after=3)
    monkeypatch.setattr("streamreg.sources.text.reader.BLOCK_BYTES", 20_000)
    monkeypatch.setattr("streamreg.passes.checkpoint.LAYOUT", LAYOUT + 1)
    assert_same_fit(fit(), streamreg.fit(table, **BASE))


def test_the_layout_is_raised_when_pieces_move(tmp_path):
    frame = pl.DataFrame({"x": np.arange(600_000), "y": "twenty letters, all"})
    frame.write_csv(tmp_path / "data.csv")
    frame.write_parquet(tmp_path / "lone.parquet", row_group_size=600_000)
    frame.write_parquet(tmp_path / "groups.parquet", row_group_size=100_000)

    def starts(data):
        with open_source(data, Settings()) as source:
            pieces = source.pieces(Reading((("x", Kind.NUMBER),)))
            return [next(piece.chunks()).first_row for piece in pieces][1:4]

    found = [starts(data) for data in (frame, *sorted(tmp_path.iterdir()))]
    copies = [shutil.copy(tmp_path / "lone.parquet", tmp_path / f"{at}.pq") for at in range(3)]
    assert starts(copies) == [0, 0]
    assert LAYOUT == 5
    assert found == [
        [75001, 150002, 225003],
        [37846, 75296, 148465],
        [200000, 400000],
        [262144, 524288],
    ]


def test_a_checkpoint_serves_only_its_own_command(files, tmp_path):
    model, folder = streamreg.fit(files, **BASE), tmp_path / "checkpoint"
    interrupt(partial(model.evaluate, files, checkpoint=folder), after=2)
    with pytest.raises(streamreg.DataError, match="made with other settings"):
        streamreg.write_report(model, files, tmp_path / "report.html", checkpoint=folder)
    assert model.evaluate(files, checkpoint=folder) == model.evaluate(files)


@pytest.mark.parametrize("options", FOLDED + SEQUENTIAL)
def test_a_spent_accumulator_is_freed_without_the_garbage_collector(files, options, as_if_large):
    def alive():
        return sum(Accumulator in type(thing).__mro__ for thing in gc.get_objects())

    gc.collect()
    gc.disable()
    try:
        before = alive()
        streamreg.fit(files, **BASE | options)
        assert alive() - before < len(os.listdir(files))
    finally:
        gc.enable()
