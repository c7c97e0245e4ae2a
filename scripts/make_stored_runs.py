"""Trains a tiny run of each kind, for the tests to hold later releases to this one's formats.

python scripts/make_stored_runs.py tests/stored_runs/VERSION [KIND...]

Make a new folder for a new format version. Never remake an old one.
"""

import shutil
import sys
from pathlib import Path

import kws_jax
from kws_jax.config import with_changes
from kws_jax.config_file import read_config
from kws_jax.experiments.language_model import add_language_model
from kws_jax.experiments.run import train_and_evaluate
from kws_jax.storage import read_rows, write_rows

_COMMON = {"train.max_steps": 3, "features.mel_bands": 8, "data.train_share": 0.2}
_RECOGNISER = {
    "model.channels": 2,
    "model.lstm_layers": 1,
    "model.lstm_cells": 2,
    "data.buckets": 1,
}
_CELL = {"model.nodes": 1, "model.candidates": "conv_3x3,skip", "model.channels": 2}
_WORDS = {"data.vocabulary_size": 2, "data.train_share": 1.0}
_STACK = {"model.cell_pools": ((1, 1),), "search.max_parameter_free": 0.0}
_DETECTOR = {
    "search.retrain": False,
    "data.vocabulary_size": None,
    "data.words": "bed,bird",
    "data.negatives": "kws_jax/data/builtin/digits/vi",
}
_BILSTM = {"model.name": "bilstm", "model.lstm_layers": 1, "model.lstm_cells": 2}
KINDS = {
    "mixed_recogniser": ("darts_asr", _RECOGNISER | _CELL | {"data.languages": "sw,ta"}),
    "vgg_recogniser": ("vgg_asr", _RECOGNISER),
    "derived_keywords": ("darts_kws", _WORDS | _CELL | _STACK),
    "bcresnet": ("bcresnet_kws", _WORDS | {"model.tau": 0.5, "features.mel_bands": 40}),
    "cnn": ("cnn_kws", _WORDS | {"features.mel_bands": 24, "data.window_seconds": 0.25}),
    "resnet": ("resnet_kws", _WORDS | {"model.channels": 3}),
    "detector": ("darts_kws", _WORDS | _CELL | _STACK | _DETECTOR),
    "kws_small": ("darts_kws", _WORDS | {"model.architecture": "kws_small"}),
    "bilstm": ("cnn_kws", _WORDS | _BILSTM),
}


def strip(folder: Path) -> None:
    """Of what no release reads, and of this machine's paths."""
    package = str(Path(kws_jax.__file__).parents[1]) + "/"
    for path in sorted(folder.rglob("*")):
        if path.name == "tensorboard":
            shutil.rmtree(path)
        elif path.name == ".lock" or path.suffix in (".png", ".svg"):
            path.unlink()
        elif path.name == "commit_success.txt":
            path.write_text("")
        elif path.name == "results.json":
            path.write_text(path.read_text("utf-8").replace(package, ""), "utf-8")
        elif path.name in ("predictions.jsonl", "skipped.jsonl"):
            rows = read_rows(path)[:4]
            write_rows(path, (row | {"audio": row["audio"].removeprefix(package)} for row in rows))


def main(output_directory: Path, kinds: list[str]) -> None:
    for kind in kinds:
        config_name, changes = KINDS[kind]
        config = with_changes(read_config(config_name), _COMMON | changes)
        train_and_evaluate(config, output_directory / kind)
        if kind == "vgg_recogniser":
            add_language_model(output_directory / kind, None, unit="word", order=2)
        strip(output_directory / kind)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:] or list(KINDS))
