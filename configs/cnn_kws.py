"""The keyword CNN of Hickey et al. 2020.

    python -m kws_jax.main --config=configs/cnn_kws.py[:paper] [--config.data.path=CORPUS]

docs/configuration.md lists every key, and docs/results.md the times and scores.
"""

from ml_collections import ConfigDict

from kws_jax.config import make_config

PRESETS = {
    # The paper's network, at 16 kHz and with a modern recipe.
    "default": {
        "features.mel_bands": 64,
        "augment.frequency_mask_share": 0.1,
        "augment.time_masks": 2,
        "augment.time_mask_share": 0.1,
        "model.dropout": 0.1,
        "train.hours_heard": 60,
        "train.most_epochs": 100,
        "train.batch_size": 32,
    },
    "paper": {
        "data.window_seconds": 1.0,
        "data.padding": "right",
        "features.power_as_amplitude": True,
        "features.sample_rate": 44_100,
        "features.fft_samples": 2048,
        "features.window_samples": 2048,
        "features.hop_samples": 512,
        "features.mel_bands": 96,
        "augment.speed_percent": 0,
        "augment.shift_seconds": 0.0,
        "augment.noise_gain": 0.0,
        "augment.gain_db": 0.0,
        "augment.equaliser_db": 0.0,
        "augment.frequency_masks": 0,
        "augment.time_masks": 0,
        "model.dropout": 0.5,
        "model.head_dropout": 0.6,
        "train.epochs": 20,
        "train.batch_size": 32,
        "train.optimizer": "adadelta",
        "train.schedule": "constant",
        "train.learning_rate": 1.0,
        "train.momentum": 0.95,
        "train.weight_decay": 0.0,
        "train.clip_norm": None,
        "train.label_smoothing": 0.005,
        "train.best_by": "loss",
    },
}


def get_config(preset: str = "default") -> ConfigDict:
    model = {"model.name": "cnn", "features.representation": "mel_db"}
    return make_config({"preset": preset, **model, **PRESETS[preset]})
