"""Searches a keyword model with DARTS, and trains the network that it derives.

    python -m kws_jax.main --config=configs/darts_kws.py[:paper] [--config.data.path=CORPUS]

docs/search.md explains the search, and docs/results.md has the times and scores.
"""

from ml_collections import ConfigDict

from kws_jax.config import with_changes
from kws_jax.config_file import read_config

_CHEAP_CANDIDATES = (
    "separable_conv_3x3",
    "time_conv_3",
    "frequency_conv_3",
    "broadcast_residual",
    "max_pool_3x3",
    "skip",
)
_CELLS = {
    "model.name": "darts_kws",
    "model.nodes": 2,
    "model.channels": 16,
    "model.stem_strides": ((2, 2),),
    "model.cell_pools": ((1, 1), (1, 2), (2, 1), (1, 2), (2, 1)),
    "model.widening": 1.25,
    "search.retrain": True,
    "search.length_share": 0.2,
}
PRESETS = {
    "default": {"model.candidates": ",".join(_CHEAP_CANDIDATES), "search.max_parameter_free": 0.2},
    # DARTS-ASR's seven candidates, and alpha's recipe from Liu et al. 2019.
    "paper": {"search.held_out_share": 0.5, "search.learning_rate": 3e-4},
}


def get_config(preset: str = "default") -> ConfigDict:
    # BC-ResNet's recipe, so that the two differ only in their networks.
    return with_changes(
        read_config("bcresnet_kws"), {"preset": preset, **_CELLS, **PRESETS[preset]}
    )
