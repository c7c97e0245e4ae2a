"""Every setting, with its default and the values that it may take.

docs/configuration.md explains each key.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple


class Rule(NamedTuple):
    expected: str
    holds: Callable[[Any], bool]


def _whole(least: int, most: int = 2**31 - 1) -> Rule:
    return Rule(
        f"a whole number from {least} to {most}",
        lambda value: type(value) is int and least <= value <= most,
    )


def _number(expected: str, in_range: Callable[[float], bool]) -> Rule:
    return Rule(
        f"a number {expected}",
        lambda value: type(value) in (int, float) and math.isfinite(value) and in_range(value),
    )


def _between(least: float, most: float) -> Rule:
    return _number(f"from {least} to {most}", lambda value: least <= value <= most)


def _one_of(*names: str) -> Rule:
    return Rule(f"one of {', '.join(names)}", lambda value: value in names)


def _optional(rule: Rule) -> Rule:
    return Rule(f"{rule.expected}, or None", lambda value: value is None or rule.holds(value))


def _sequence(expected: str, item: Rule, lengths: range) -> Rule:
    return Rule(
        expected,
        lambda value: (
            isinstance(value, tuple | list)
            and len(value) in lengths
            and all(map(item.holds, value))
        ),
    )


_TEXT = Rule("text", lambda value: isinstance(value, str))
_SWITCH = Rule("True or False", lambda value: type(value) is bool)
_COUNT = _whole(1)
_POSITIVE = _number("above 0", lambda value: value > 0)
_NOT_NEGATIVE = _number("of at least 0", lambda value: value >= 0)
_SHARE = _number("from 0 up to, but not including, 1", lambda value: 0 <= value < 1)
_PART = _number("above 0 and up to 1", lambda value: 0 < value <= 1)
_PROPER_SHARE = _number("between 0 and 1", lambda value: 0 < value < 1)
_PAIR = _sequence("a (time, frequency) pair, each from 1 to 8", _whole(1, 8), range(2, 3))
_PAIRS = _sequence("1 to 8 (time, frequency) pairs, such as ((2,2),(1,2))", _PAIR, range(1, 9))

Table = dict[str, tuple[Any, Rule]]
PAPER_REPRESENTATIONS = ("mel_db", "mel_amplitude", "stft_db", "stft_amplitude")
LONGEST_WINDOW_SECONDS = 5

_RECOGNITION: Table = {
    "data.max_seconds": (30.0, _number("above 0 and up to 300", lambda value: 0 < value <= 300)),
    "data.buckets": (None, _optional(_whole(1, 64))),
    "data.language_exponent": (0.5, _between(0, 1)),
    "features.pitch": (False, _SWITCH),
}
_KEYWORDS: Table = {
    "data.words": ("", _TEXT),
    "data.negatives": ("", _TEXT),
    "data.vocabulary_size": (None, _optional(_whole(2))),
    "data.window_seconds": (None, _optional(_between(0.25, LONGEST_WINDOW_SECONDS))),
    "data.padding": ("both", _one_of("both", "right")),
    "features.representation": ("log_mel", _one_of("log_mel", *PAPER_REPRESENTATIONS)),
    "features.power_as_amplitude": (False, _SWITCH),
    "features.sample_rate": (16_000, _whole(8_000, 48_000)),
    "features.fft_samples": (512, _whole(64, 4096)),
    "features.window_samples": (480, _whole(64, 4096)),
    "features.hop_samples": (160, _whole(32, 2048)),
    "augment.probability": (0.8, _between(0, 1)),
    "augment.shift_seconds": (0.1, _between(0, 1)),
    "augment.noise_gain": (0.4, _between(0, 10)),
    "augment.noise_is_relative": (True, _SWITCH),
    "augment.gain_db": (10.0, _between(0, 40)),
    "augment.equaliser_db": (12.0, _between(0, 40)),
    "augment.clamp": (False, _SWITCH),
    "augment.redraw_silence": (False, _SWITCH),
    "train.label_smoothing": (0.1, _SHARE),
    "detect.false_accepts_per_hour": (1.0, _between(0.001, 3600)),
    "detect.hop_seconds": (0.08, _between(0.01, 0.25)),
    "detect.smoothing_windows": (3, _whole(1, 50)),
    "detect.cooldown_seconds": (None, _optional(_between(0.01, 60))),
    "detect.snr_db": (10.0, _between(-20, 100)),
}
_ENCODER: Table = {
    "model.lstm_layers": (2, _whole(1, 16)),
    "model.lstm_cells": (128, _whole(1, 8192)),
}
_CONVOLUTIONS: Table = {"model.channels": (16, _whole(1, 4096))}
_VGG: Table = {"model.pools": (((3, 2), (1, 2)), _PAIRS)}
# The keys under `model` that an architecture file sets.
LAYOUT: Table = {
    "nodes": (3, _whole(1, 16)),
    "channels": _CONVOLUTIONS["model.channels"],
    "stem_strides": (((3, 2), (1, 2)), _PAIRS),
    "cell_pools": (((1, 1),), _PAIRS),
    "widening": (1.0, _between(1, 4)),
    "pool": ((1, 1), _PAIR),
}
_SEARCH: Table = {
    **{f"model.{name}": row for name, row in LAYOUT.items()},
    "model.candidates": ("", _TEXT),
    "model.architecture": ("", _TEXT),
    "train.rematerialise": (False, _SWITCH),
    "search.mode": ("first_order", _one_of("first_order", "second_order", "joint")),
    "search.held_out_share": (0.1, _PROPER_SHARE),
    "search.learning_rate": (0.01, _NOT_NEGATIVE),
    "search.weight_decay": (1e-3, _NOT_NEGATIVE),
    "search.edges_per_node": (2, _COUNT),
    "search.pruned_candidates": (3, _whole(2)),
    "search.channel_share": (1.0, _PART),
    "search.max_multiplies": (None, _optional(_POSITIVE)),
    "search.max_params": (None, _optional(_POSITIVE)),
    "search.max_parameter_free": (1.0, _between(0, 1)),
    "search.retrain": (False, _SWITCH),
    "search.fine_tune": (False, _SWITCH),
    "search.length_share": (0.3, _POSITIVE),
}

# The keys that each model has beside the common ones.
OF_MODEL: dict[str, Table] = {
    "darts_asr": _RECOGNITION | _ENCODER | _SEARCH,
    "vgg_asr": _RECOGNITION | _ENCODER | _CONVOLUTIONS | _VGG,
    "cnn": _KEYWORDS | {"model.head_dropout": (0.3, _SHARE)},
    "bcresnet": _KEYWORDS | {"model.tau": (3, _between(0.25, 64))},
    "resnet": _KEYWORDS | _CONVOLUTIONS,
    "bilstm": _KEYWORDS | _ENCODER,
    "darts_kws": _KEYWORDS | _SEARCH,
}
COMMON: Table = {
    "preset": ("default", _TEXT),
    "seed": (0, _whole(0)),
    "init_from": ("", _TEXT),
    "adapt": ("arch", _one_of("weights", "arch", "pruned")),
    "adapt_head": ("inherited", _one_of("inherited", "new")),
    "data.path": ("", _TEXT),
    "data.layout": ("", _TEXT),
    "data.languages": ("", _TEXT),
    "data.pattern": ("", _TEXT),
    "data.transcript_suffix": ("", _TEXT),
    "data.text_policy": ("default", _one_of("default", "verbatim")),
    "data.test_speakers": ("", _TEXT),
    "data.dev_speakers": ("", _TEXT),
    "data.babel_pack": ("full", _TEXT),
    "data.max_bad_share": (0.1, _between(0, 1)),
    "data.split": ("corpus", _one_of("corpus", "random_by_file")),
    "data.train_share": (1.0, _PART),
    "data.tfds_splits": ("", _TEXT),
    "features.mel_bands": (40, _whole(8, 128)),
    "augment.speed_percent": (10, _whole(0, 30)),
    "augment.frequency_masks": (2, _whole(0, 64)),
    "augment.frequency_mask_share": (0.2, _SHARE),
    "augment.time_masks": (4, _whole(0, 64)),
    "augment.time_mask_share": (0.05, _SHARE),
    "model.name": ("darts_asr", _one_of(*OF_MODEL)),
    "model.dropout": (0.3, _SHARE),
    "train.epochs": (None, _optional(_COUNT)),
    "train.hours_heard": (25, _POSITIVE),
    "train.fewest_epochs": (10, _COUNT),
    "train.most_epochs": (40, _COUNT),
    "train.max_steps": (None, _optional(_COUNT)),
    "train.batch_size": (8, _whole(1, 65536)),
    "train.micro_batch_size": (None, _optional(_COUNT)),
    "train.precision": ("auto", _one_of("auto", "float32", "bfloat16")),
    "train.optimizer": ("adamw", _one_of("adamw", "muon", "sgd", "adadelta")),
    "train.schedule": ("cosine", _one_of("cosine", "plateau", "constant")),
    "train.warm_up_share": (0.1, _PROPER_SHARE),
    "train.learning_rate": (3e-3, _POSITIVE),
    "train.momentum": (0.9, _SHARE),
    "train.weight_decay": (0.05, _NOT_NEGATIVE),
    "train.clip_norm": (1.0, _optional(_POSITIVE)),
    "train.plateau_factor": (0.2, _PROPER_SHARE),
    "train.plateau_patience": (3, _COUNT),
    "train.best_by": ("error", _one_of("error", "loss", "last")),
    "train.log_every": (25, _COUNT),
    "train.validate_every": (None, _optional(_COUNT)),
    "train.checkpoint_every": (1000, _COUNT),
}
SETTINGS: Table = COMMON | {key: row for table in OF_MODEL.values() for key, row in table.items()}

RUN_LENGTH = (
    "train.epochs",
    "train.hours_heard",
    "train.fewest_epochs",
    "train.most_epochs",
    "train.max_steps",
)
# Data, starting weights and architectures are identified by their content, not by these keys.
FREE_ON_RESUME = (
    "init_from",
    "model.architecture",
    "data.path",
    "data.layout",
    "data.pattern",
    "data.transcript_suffix",
    "data.languages",
    "data.babel_pack",
    "data.max_bad_share",
    "data.negatives",
    *(key for key in _KEYWORDS if key.startswith("detect.")),
    *RUN_LENGTH,
    "train.precision",
    "train.log_every",
    "train.validate_every",
    "train.checkpoint_every",
)
