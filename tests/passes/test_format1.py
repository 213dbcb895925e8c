"""Checkpoints that version 0.1.0 wrote, each stopped after its last pass was saved."""

import shutil
from functools import partial
from pathlib import Path

import msgspec
import pytest

import streamreg
from streamreg.passes.driver import Driver
from tests.tables import assert_same_fit

SAVED = Path(__file__).parent / "format1"
DATA = {
    "x": [float(row * 7 % 11) for row in range(40)],
    "gappy": [None if row % 6 == 0 else float(row % 9) for row in range(40)],
    "g": ["cab"[row % 3] for row in range(40)],
    "firm": [row % 5 for row in range(40)],
    "w": [float(row % 4) for row in range(40)],
    "y": [float(row * row % 13) for row in range(40)],
}
# Each checkpoint's settings, and the passes that are left to be made.
CASES = {
    "plain": ({}, []),
    "refined": ({"features": ["gappy", "g"], "missing": "mean", "precision": "high"}, []),
    "folds": ({"penalty": "ridge", "alpha": "cv", "folds": 2}, []),
    "clustered": ({"cluster": "firm", "weights": "w", "interact": "x*g"}, ["Clustered errors"]),
    "holdout": ({"se": "robust", "holdout": 0.3}, ["Robust errors", "Evaluating"]),
    "filtered": ({"where": "x > 1"}, ["Reading"]),
    "descent": ({"solver": "sgd", "learning_rate": 0.01, "epochs": 1}, ["Reading", "Epoch 1"]),
}


def fit(name, **more):
    return streamreg.fit(DATA, **{"target": "y", "features": ["x", "g"]} | CASES[name][0] | more)


@pytest.fixture
def made(monkeypatch):
    """The labels of the passes that read rows."""
    fold, labels = Driver._fold, []

    def note_then_fold(self, request, *more):
        labels.append(request.label)
        return fold(self, request, *more)

    monkeypatch.setattr(Driver, "_fold", note_then_fold)
    return labels


@pytest.fixture
def copy_of(tmp_path):
    return lambda name: shutil.copytree(SAVED / name, tmp_path / name)


@pytest.mark.parametrize("name", CASES)
def test_finished_sums_are_kept(name, made, copy_of):
    folder = copy_of(name)
    model = fit(name, checkpoint=folder)
    assert made[:2] == CASES[name][1]
    assert not folder.exists()
    assert_same_fit(model, fresh := fit(name))
    assert model.summary() == fresh.summary()


def test_migrated_sums_outlive_another_crash(made, copy_of, monkeypatch):
    resumed = partial(fit, "clustered", checkpoint=copy_of("clustered"))
    with monkeypatch.context() as patch:
        patch.setattr("streamreg.estimators.least_squares.fit.sandwich", None)
        with pytest.raises(TypeError):
            resumed()
    assert resumed().rows == 30
    assert made == ["Clustered errors"]


def unfinished(content):
    return msgspec.msgpack.encode(msgspec.msgpack.decode(content) | {"finished": False})


def of_other_terms(_):
    return (SAVED / "clustered/streamreg-pass-1").read_bytes()


@pytest.mark.parametrize("change", [unfinished, of_other_terms, lambda content: content[:-9]])
def test_a_pass_that_cannot_be_used_is_made_again(change, made, copy_of):
    path = copy_of("plain") / "streamreg-pass-1"
    path.write_bytes(change(path.read_bytes()))
    model = fit("plain", checkpoint=path.parent)
    assert made == ["Reading"]
    assert_same_fit(model, fit("plain"))


def test_sums_of_other_settings_are_not_taken(made, copy_of):
    model = fit("plain", target="w", checkpoint=copy_of("plain"))
    assert made == ["Reading"]
    assert_same_fit(model, fit("plain", target="w"))
