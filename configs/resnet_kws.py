"""A small residual network, the keyword model to use for a detector.

    python -m kws_jax.main --config=configs/resnet_kws.py --config.data.path=CORPUS \\
        --config.data.negatives=SPEECH

docs/detection.md explains detectors, and docs/results.md has the times and scores.
"""

from ml_collections import ConfigDict

from kws_jax.config import with_changes
from kws_jax.config_file import read_config

PRESETS = {"default": {"model.channels": 32}}


def get_config(preset: str = "default") -> ConfigDict:
    # BC-ResNet's recipe, so that the two differ only in their networks.
    changes = {"preset": preset, "model.name": "resnet", **PRESETS[preset]}
    return with_changes(read_config("bcresnet_kws"), changes)
