"""The VGG recognisers that DARTS-ASR is compared with.

    python -m kws_jax.main --config=configs/vgg_asr.py[:paper] [--config.data.path=CORPUS]

docs/configuration.md lists every key, and docs/results.md the times and scores.
"""

from ml_collections import ConfigDict

from kws_jax.config import as_vgg, with_changes
from kws_jax.config_file import read_config

# (the preset of darts_asr.py whose features, frame rate, encoder and recipe it shares, channels).
PRESETS = {"default": ("default", 32), "paper": ("paper", 128), "paper_large": ("paper", 512)}


def get_config(preset: str = "default") -> ConfigDict:
    searched, channels = PRESETS[preset]
    return with_changes(as_vgg(read_config(f"darts_asr:{searched}"), channels), {"preset": preset})
