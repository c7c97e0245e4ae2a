import re
import subprocess
import sys
from pathlib import Path

import pytest

from kws_jax import cli
from kws_jax.config import make_config, validated
from kws_jax.config_file import default_workdir, read_config
from kws_jax.errors import UserError
from kws_jax.settings import SETTINGS


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("--config.train.epoch=3", "train.epoch: did you mean train.epochs?"),
        ("--config.train.batch_size=0", "train.batch_size must be a whole number"),
        ("--config.train.batch_size=2.5", "train.batch_size must be a whole number"),
        ("--config.train.learning_rate=nan", "train.learning_rate must be a number above 0"),
        ("--config.model.pool=(4,", "model.pool must be a (time, frequency) pair"),
        ("--config.search.mode=third", "first_order, second_order, joint, not 'third'"),
        ("--config.seed", "--config.seed needs a value"),
        ("--epochs=3", "Unknown argument --epochs=3"),
        ("--config=darts_asr:pape", "no preset pape, only: default, paper"),
        ("--config=dart.py", "The packaged ones are: bcresnet_kws, cnn_kws, darts_asr"),
        ("--config.model.candidates=conv_3x3,skp", "model.candidates has skp, not one of"),
        ("--config.adapt=pruned", "adapt=pruned needs init_from"),
        ("--config.init_from=nowhere", "nowhere is not a run folder"),
        ("--config.model.tau=2", "model.tau does not apply to the model darts_asr"),
        ("--config=cnn_kws --config.search.mode=joint", "does not apply to the model cnn"),
        ("--config=cnn_kws --config.features.hop_samples=2048", "at least 16 frames"),
        ("--config=bcresnet_kws --config.features.mel_bands=64", "40, 80 or 120"),
        ("--config=bcresnet_kws --config.data.words=yes,Stopp", "'stopp', which no training clip"),
        ("--config.data.path=nowhere", "The corpus nowhere does not exist"),
    ],
)
def test_a_bad_setting_fails_by_name_before_any_work(argument, message, tmp_path, capsys):
    assert (
        cli.main(["train", "--config=darts_asr", f"--workdir={tmp_path}/run", *argument.split()])
        == 1
    )
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not list(tmp_path.iterdir())


def test_overrides_take_their_keys_types():
    typed = {"data.path": "2024", "train.epochs": "None", "model.pool": "2,3", "model.dropout": "0"}
    config = read_config("configs/darts_asr.py:paper", typed)
    assert (config.data.path, config.train.epochs, config.model.pool) == ("2024", None, (2, 3))
    assert (config.preset, config.search.mode) == ("paper", "joint")


def test_another_model_keeps_the_recipe_and_swaps_the_models_own_keys():
    config = read_config("cnn_kws:paper", {"model.name": "bilstm", "model.lstm_cells": "9"})
    assert (config.train.optimizer, config.model.lstm_cells) == ("adadelta", 9)
    assert "head_dropout" not in config.model


def test_a_config_edited_in_python_is_locked_and_checked():
    config = make_config()
    with pytest.raises(AttributeError, match="epoch"):
        config.train.epoch = 3
    config.model.dropout = 1.5
    with pytest.raises(UserError, match=r"model\.dropout"):
        validated(config)


def test_default_run_folders_tell_commands_apart():
    assert default_workdir("configs/darts_asr.py:paper", {}) == Path("runs/darts_asr-paper")
    first = default_workdir("darts_asr", {"seed": "1", "data.path": "../a/en"})
    assert first.parent == Path("runs") and first.name.startswith("darts_asr-path=en,seed=1")
    assert first == default_workdir("darts_asr", {"data.path": "../a/en", "seed": "1"})
    assert first != default_workdir("darts_asr", {"data.path": "../b/en", "seed": "1"})


def test_the_manual_lists_every_key_with_its_default():
    manual = (Path(__file__).parents[1] / "docs" / "configuration.md").read_text("utf-8")
    rows = re.findall(r"^\| `([\w.]+)` \| `(.*?)` \|", manual, re.MULTILINE)
    spelt = {key: str(default).replace(" ", "") or '""' for key, (default, _) in SETTINGS.items()}
    assert dict(rows) == spelt


def test_help_does_not_import_jax():
    command = [sys.executable, "-X", "importtime", "-m", "kws_jax.main", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--workdir" in done.stdout
    assert not re.search(r"\| +jax$", done.stderr, re.MULTILINE)
