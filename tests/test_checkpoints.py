"""Checkpoints are saved and read under any directory name."""

import contextlib
import logging
import os
import pwd
import shutil
import warnings

import jax
import numpy as np
import pytest
from conftest import read_json, write_beep_corpus
from orbax.checkpoint import v1 as ocp
from processes import training

import kws_jax
from kws_jax import cli, hosts
from kws_jax.errors import UserError
from kws_jax.storage import as_path
from kws_jax.training import checkpoints
from kws_jax.training.checkpoints import Checkpoints
from kws_jax.training.step import TrainState

ORBAX_READABLE_NAMES = ["Thesis [2027]/run[1]", "a*b/**/c?", "100% #1 %20", "é த", "{a}|b:c"]
OTHER_NAMES = ["back\\slash", os.fsdecode(b"caf\xe9"), "gs:/x.__lock"]


def make_state(step):
    variables = {"params": {"kernel": np.random.default_rng(step).normal(size=(30, 40))}}
    return TrainState(np.array(step), np.array(0), variables, {"mu": np.ones(3)}, {}, {})


def assert_restores(run_directory, step):
    expected = make_state(step).variables
    for restored in Checkpoints(run_directory).best(), Checkpoints(run_directory).resumable():
        assert restored["step"] == step
        jax.tree.map(np.testing.assert_array_equal, restored["variables"], expected)


def list_files(directory):
    return sorted(path for path in directory.rglob("*") if path.is_file())


def disable_aliasing(patch):
    patch.setattr(checkpoints, "alias_path", lambda path: contextlib.nullcontext(str(path)))


@pytest.mark.parametrize("name", ORBAX_READABLE_NAMES + OTHER_NAMES, ids=ascii)
def test_checkpoints_round_trip_under_any_directory_name(name, tmp_path):
    run_directory = tmp_path / name
    store = Checkpoints(run_directory)
    for step in 1, 2:
        store.save(make_state(step), {})
    assert_restores(run_directory, 2)
    assert list_files(tmp_path) == list_files(run_directory)
    # Orbax alone needs a path that TensorStore accepts.
    if name in OTHER_NAMES:
        run_directory = run_directory.rename(tmp_path / "renamed")
    restored = ocp.load_checkpointables(run_directory / "checkpoints/2", {"variables": None})
    jax.tree.map(np.testing.assert_array_equal, restored["variables"], make_state(2).variables)


@pytest.mark.parametrize("name", ["Thesis [2027]/run", "back\\slash"])
def test_unmerged_checkpoint_is_read_without_modification(name, tmp_path):
    """These are the files that Orbax leaves when it is given such a path directly."""
    run_directory = tmp_path / name
    with pytest.MonkeyPatch.context() as patch:
        disable_aliasing(patch)
        Checkpoints(run_directory).save(make_state(1), {})
    assert not (run_directory / "checkpoints/1/variables/manifest.ocdbt").exists()
    files = list_files(tmp_path)
    assert_restores(run_directory, 1)
    assert list_files(tmp_path) == files


def test_run_trains_resumes_and_loads_under_special_characters(tmp_path, capsys):
    corpus = write_beep_corpus(tmp_path / "corpus", train=8)
    run_directory = tmp_path / "Thesis [2027]" / "run[1] a\\b *? 5% #é"
    for steps in 2, 4:
        arguments = training(corpus, run_directory, steps, **{"train.schedule": "constant"})
        assert cli.main(arguments) == 0
    assert "Training from step 2 " in capsys.readouterr().err
    results = read_json(run_directory / "results.json")
    assert results["steps"] == 4
    assert kws_jax.load(run_directory).step == results["best_step"]
    assert list_files(tmp_path) == sorted(list_files(corpus) + list_files(run_directory))


def test_unreadable_first_save_raises_and_keeps_earlier_checkpoints(tmp_path, monkeypatch):
    for step in 1, 2:
        Checkpoints(tmp_path).save(make_state(step), {})
    save = checkpoints._save_alone

    def save_without_arrays(path, *arguments):
        save(path, *arguments)
        shutil.rmtree(f"{path}/variables/ocdbt.process_0")

    monkeypatch.setattr(checkpoints, "_save_alone", save_without_arrays)
    with pytest.raises(UserError, match="checkpoints/3 was saved but cannot be read back"):
        Checkpoints(tmp_path).save(make_state(3), {})
    assert {path.name for path in tmp_path.glob("checkpoints/*")} == {"1", "2", "3.damaged"}
    assert_restores(tmp_path, 2)


def test_checkpoints_round_trip_without_a_passwd_entry(tmp_path, monkeypatch):
    monkeypatch.delenv("HOME", raising=False)
    monkeypatch.setattr(pwd, "getpwuid", {}.__getitem__)
    Checkpoints(tmp_path).save(make_state(1), {})
    assert_restores(tmp_path, 1)


def test_bucket_path_with_a_bracket_is_rejected_before_any_request():
    with pytest.raises(UserError, match=r"remove the \["):
        as_path("gs://bucket/run[1]")


def test_orbax_warnings_are_shown_and_none_is_triggered(tmp_path, caplog, monkeypatch):
    with warnings.catch_warnings(action="error", category=DeprecationWarning):
        Checkpoints(tmp_path).save(make_state(1), {})
        assert_restores(tmp_path, 1)
        monkeypatch.setattr(hosts, "count", lambda: 2)
        with checkpoints._use_orbax_alone():
            logging.getLogger("absl").warning("An option is deprecated.")
    assert caplog.messages == ["An option is deprecated."]
