"""Settings -> a checked, locked ConfigDict."""

import ast
import dataclasses
import difflib
import math
from collections.abc import Iterator, Mapping
from typing import Any

from ml_collections import ConfigDict

from kws_jax.architecture_file import read_architecture
from kws_jax.errors import UserError
from kws_jax.models.architecture import as_tuples
from kws_jax.settings import COMMON, OF_MODEL, SETTINGS, Table


def flatten(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """The (dotted key, value) pairs of a nested dictionary."""
    for name, value in tree.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def spots_keywords(config: ConfigDict) -> bool:
    return "words" in config.data


def _check(key: str, value: Any) -> None:
    if key not in SETTINGS:
        close = difflib.get_close_matches(key, SETTINGS, n=1)
        hint = f"did you mean {close[0]}?" if close else "docs/configuration.md lists the keys."
        raise UserError(f"Unknown config key {key}: {hint}")
    rule = SETTINGS[key][1]
    if not rule.holds(value):
        raise UserError(f"{key} must be {rule.expected}, not {value!r}.")


def _check_keyword_settings(config: ConfigDict) -> None:
    data, features, model = config.data, config.features, config.model.name
    frames = (data.window_seconds or 1) * features.sample_rate // features.hop_samples + 1
    is_mel = "mel" in features.representation
    if data.words and data.vocabulary_size:
        raise UserError("data.words and data.vocabulary_size both choose the words: set only one.")
    if features.window_samples > features.fft_samples:
        raise UserError("features.window_samples must be at most features.fft_samples.")
    if model == "cnn" and (frames < 16 or (is_mel and features.mel_bands < 16)):
        raise UserError(
            "The CNN halves its input four times, so features.mel_bands must be at least 16, "
            "and features.hop_samples must give at least 16 frames."
        )
    if model == "bcresnet" and (not is_mel or features.mel_bands % 40):
        raise UserError(
            "BC-ResNet needs a mel features.representation with 40, 80 or 120 features.mel_bands."
        )


def _check_search_settings(search: ConfigDict) -> None:
    if search.fine_tune and not search.retrain:
        raise UserError("search.fine_tune is a way to retrain, so it needs search.retrain=True.")
    if search.fine_tune and search.channel_share < 1:
        raise UserError("search.fine_tune needs weights of full width: set search.channel_share=1.")


def _keys_of(values: Mapping[str, Any]) -> Table:
    model = values.get("model.name", COMMON["model.name"][0])
    _check("model.name", model)
    return COMMON | OF_MODEL[model]


def make_config(changes: Mapping[str, Any] | None = None) -> ConfigDict:
    """The defaults of the keys that `model.name` has, with `changes` by dotted key."""
    keys = _keys_of(changes or {})
    values = {key: default for key, (default, _) in keys.items()} | dict(changes or {})
    tree: dict[str, Any] = {}
    for key, value in values.items():
        _check(key, value)
        if key not in keys:
            raise UserError(f"{key} does not apply to the model {values['model.name']}.")
        section, _, name = key.rpartition(".")
        (tree.setdefault(section, {}) if section else tree)[name] = value
    config = ConfigDict(tree, type_safe=False).lock()
    if spots_keywords(config):
        _check_keyword_settings(config)
    if config.adapt != COMMON["adapt"][0] and not config.init_from:
        raise UserError(f"adapt={config.adapt} needs init_from, the run to start from.")
    if "search" in config:
        _check_search_settings(config.search)
    return config


def with_changes(config: ConfigDict, changes: Mapping[str, Any]) -> ConfigDict:
    """A checked copy. A change of model drops the keys that only the old one had."""
    values = dict(flatten(config.to_dict()))
    dropped = _keys_of(values).keys() - _keys_of({**values, **changes}).keys()
    return make_config({key: values[key] for key in values if key not in dropped} | dict(changes))


def validated(config: ConfigDict) -> ConfigDict:
    """A checked copy of a config that a program may have edited, with its architecture's layout."""
    config = with_changes(config, {})
    if not (file := config.model.get("architecture")):
        return config
    layout = dataclasses.asdict(read_architecture(file).layout)
    return with_changes(config, dict(flatten({"model": layout})))


def with_overrides(config: ConfigDict, overrides: Mapping[str, str]) -> ConfigDict:
    """`with_changes`, with values as they were typed on a command line."""
    changes: dict[str, Any] = dict(overrides)
    for key, text in overrides.items():
        if key in SETTINGS and not isinstance(SETTINGS[key][0], str):
            try:
                changes[key] = ast.literal_eval({"true": "True", "false": "False"}.get(text, text))
            except (ValueError, SyntaxError, TypeError):
                _check(key, text)
    config = validated(with_changes(config, changes))
    for key, value in flatten(config.to_dict()):
        if as_tuples(changes.get(key, value)) != as_tuples(value):
            raise UserError(f"model.architecture has {key}={value}: change it in that file.")
    return config


def _two_factors(product: int) -> tuple[int, int]:
    """The most nearly equal pair, with the larger first."""
    smaller = max(n for n in range(1, math.isqrt(product) + 1) if product % n == 0)
    return product // smaller, smaller


def as_vgg(config: ConfigDict, channels: int) -> ConfigDict:
    """A darts_asr config with a VGG for its cell, pooled to the same frames and bands."""
    steps = *config.model.stem_strides, *config.model.cell_pools, config.model.pool
    strides = map(math.prod, zip(*steps, strict=True))
    pools = tuple(zip(*map(_two_factors, strides), strict=True))
    vgg = {"model.name": "vgg_asr", "model.channels": channels, "model.pools": pools}
    return with_changes(config, vgg)
