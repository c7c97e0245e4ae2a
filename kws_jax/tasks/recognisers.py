"""A config -> a recogniser's network."""

from collections.abc import Callable
from typing import Any

from ml_collections import ConfigDict

from kws_jax.models.architecture import EdgeCandidates, as_tuples
from kws_jax.models.darts_asr import DartsAsr
from kws_jax.models.recogniser import Recogniser
from kws_jax.models.vgg import Vgg
from kws_jax.tasks.search_space import make_architecture


def _darts_asr(config: ConfigDict, candidates: EdgeCandidates | None, **shared: Any) -> Recogniser:
    cells = make_architecture(config, candidates)
    return DartsAsr(architecture=cells, rematerialise=config.train.rematerialise, **shared)


def _vgg(config: ConfigDict, candidates: EdgeCandidates | None, **shared: Any) -> Recogniser:
    return Vgg(channels=config.model.channels, pools=as_tuples(config.model.pools), **shared)


_NETWORKS: dict[str, Callable[..., Recogniser]] = {"darts_asr": _darts_asr, "vgg_asr": _vgg}


def make_recogniser(
    config: ConfigDict, heads: tuple[tuple[str, int], ...], candidates: EdgeCandidates | None
) -> Recogniser:
    model = config.model
    return _NETWORKS[model.name](
        config,
        candidates,
        lstm_layers=model.lstm_layers,
        lstm_cells=model.lstm_cells,
        dropout_rate=model.dropout,
        heads=heads,
    )
