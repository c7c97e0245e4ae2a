"""BC-ResNet, the keyword model to start with.

    python -m kws_jax.main --config=configs/bcresnet_kws.py[:paper] [--config.data.path=CORPUS]

docs/configuration.md lists every key, and docs/results.md the times and scores.
"""

from typing import Any

from ml_collections import ConfigDict

from kws_jax.config import make_config


def _published(tau: float, widest_band_mask: int) -> dict[str, Any]:
    """Kim et al. 2021, who mask more as the network grows, and not at all at tau 1."""
    masks = 2 if tau > 1 else 0
    return {
        "data.window_seconds": 1.0,
        "data.padding": "right",
        "augment.speed_percent": 0,
        "augment.noise_gain": 0.1,
        "augment.noise_is_relative": False,
        "augment.gain_db": 0.0,
        "augment.equaliser_db": 0.0,
        "augment.clamp": True,
        "augment.redraw_silence": True,
        "augment.frequency_masks": masks,
        "augment.frequency_mask_share": widest_band_mask / 40,
        "augment.time_masks": masks,
        "augment.time_mask_share": 19 / 101,
        "model.tau": tau,
        "train.epochs": 200,
        "train.batch_size": 100,
        "train.optimizer": "sgd",
        "train.warm_up_share": 5 / 200,
        "train.learning_rate": 0.1,
        "train.weight_decay": 1e-3,
        "train.clip_norm": None,
        "train.label_smoothing": 0.0,
        "train.best_by": "last",
    }


PRESETS = {
    "default": {
        "augment.speed_percent": 15,
        "augment.frequency_mask_share": 0.125,
        "augment.time_masks": 2,
        "augment.time_mask_share": 0.1,
        "train.hours_heard": 100,
        "train.most_epochs": 42,
        "train.batch_size": 32,
        "train.optimizer": "muon",
        "train.learning_rate": 0.012,
        "train.weight_decay": 0.2,
    },
    "paper": _published(tau=1, widest_band_mask=0),
    "paper_3": _published(tau=3, widest_band_mask=4),
    "paper_8": _published(tau=8, widest_band_mask=6),
}


def get_config(preset: str = "default") -> ConfigDict:
    model = {"model.name": "bcresnet", "model.dropout": 0.1}
    return make_config({"preset": preset, **model, **PRESETS[preset]})
