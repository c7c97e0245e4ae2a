"""Keyword spotting and speech recognition, with differentiable architecture search."""

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from kws_jax.inference.model import Model


def load(
    run: str | os.PathLike[str],
    language: str | None = None,
    *,
    lm: bool = False,
    beam: int | None = None,
) -> "Model":
    """Restores a run's best checkpoint, on any number of devices, with no config needed.

    `language` chooses among a run's several. A recogniser decodes greedily, unless it is given a
    `beam` width, or `lm` asks for the language model that `kws-jax lm` stored in the run.
    """
    # Imported here so that `kws-jax --help` does not wait for JAX.
    from kws_jax.inference import model

    return model.load(run, language, lm=lm, beam=beam)
