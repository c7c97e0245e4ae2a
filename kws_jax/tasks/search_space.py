"""A config -> the cells of a searched network, for either task."""

import math

from ml_collections import ConfigDict

from kws_jax.data.text import listed_names
from kws_jax.errors import UserError
from kws_jax.models.architecture import (
    Architecture,
    EdgeCandidates,
    Layout,
    search_space,
)
from kws_jax.models.candidates import CANDIDATES, PAPER_CANDIDATES, ZERO


def _check_known(names: list[str], owner: str) -> None:
    if unknown := [name for name in names if name not in CANDIDATES]:
        raise UserError(
            f"{owner} has {unknown[0]}, not one of {', '.join(CANDIDATES)}. "
            "A candidate of your own must first be added to CANDIDATES."
        )


def listed_candidates(model: ConfigDict) -> list[str]:
    wanted = listed_names(model.candidates) or list(PAPER_CANDIDATES)
    _check_known(wanted, "model.candidates")
    if wanted == [ZERO]:
        raise UserError(f"model.candidates needs more than {ZERO}.")
    return [name for name in CANDIDATES if name in wanted]


def make_architecture(config: ConfigDict, candidates: EdgeCandidates | None) -> Architecture:
    """`candidates` names what a pruned or derived network has left. None is the whole space."""
    layout = Layout.from_settings(config.model)
    if candidates is None:
        cells = search_space(layout, listed_candidates(config.model))
    else:
        # An architecture file is read in lower case, and a user's candidate may have capitals.
        spelt = {name.lower(): name for name in CANDIDATES} | {name: name for name in CANDIDATES}
        candidates = {edge: [spelt.get(n, n) for n in own] for edge, own in candidates.items()}
        _check_known([name for names in candidates.values() for name in names], "The architecture")
        cells = search_space(layout, ()).narrowed(candidates)
    share = config.search.channel_share if cells.is_mixed else 1
    return cells.with_channels(math.ceil(share * layout.channels))
