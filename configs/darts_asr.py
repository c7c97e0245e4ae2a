"""Searches a CTC recogniser with DARTS.

    python -m kws_jax.main --config=configs/darts_asr.py[:paper] [--config.data.path=CORPUS]

docs/configuration.md lists every key, and docs/results.md the times and scores.
"""

from ml_collections import ConfigDict

from kws_jax.config import make_config

PRESETS = {
    "default": {
        "train.optimizer": "muon",
        "train.learning_rate": 0.006,
        "train.weight_decay": 0.1,
    },
    # Chen et al. 2020. docs/method.md says which of these values are assumptions.
    "paper": {
        "adapt_head": "new",
        "features.mel_bands": 80,
        "features.pitch": True,
        "augment.speed_percent": 0,
        "augment.frequency_masks": 0,
        "augment.time_masks": 0,
        "model.nodes": 5,
        "model.channels": 32,
        "model.stem_strides": ((1, 1),),
        "model.pool": (4, 4),
        "model.lstm_layers": 3,
        "model.lstm_cells": 360,
        "model.dropout": 0.0,
        "search.mode": "joint",
        "search.held_out_share": 0.5,
        "search.learning_rate": 1e-4,
        "search.weight_decay": 1e-3,
        "train.epochs": 30,
        "train.batch_size": 4,
        "train.optimizer": "sgd",
        "train.schedule": "plateau",
        "train.learning_rate": 0.01,
        "train.weight_decay": 3e-4,
        "train.clip_norm": 5.0,
    },
}
# The same recipe. Its study takes six of the paper's seven languages from FLEURS.
PRESETS["fleurs"] = PRESETS["paper"]


def get_config(preset: str = "default") -> ConfigDict:
    return make_config({"preset": preset, **PRESETS[preset]})
