"""Models in `jax.export`'s format."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path

import jax
import numpy as np

from kws_jax.inference.export.signature import Signature

PLATFORMS = "cpu", "cuda", "tpu"


@contextlib.contextmanager
def _omit_source_locations() -> Iterator[None]:
    """By default, JAX stores each operation's traceback, with absolute paths, in the module."""
    # Without full tracebacks, JAX stores the innermost frame and ignores the limit.
    options = {
        "jax_include_full_tracebacks_in_locations": True,
        "jax_traceback_in_locations_limit": 0,
    }
    previous_values = {name: getattr(jax.config, name) for name in options}
    for name, value in options.items():
        jax.config.update(name, value)
    try:
        yield
    finally:
        for name, value in previous_values.items():
            jax.config.update(name, value)


def serialize_model(signature: Signature) -> bytes:
    exporter = jax.export.export(jax.jit(signature.function), platforms=PLATFORMS)
    with _omit_source_locations():
        return bytes(exporter(jax.ShapeDtypeStruct(signature.shape, np.float32)).serialize())


def load_model(contents: bytes) -> Callable[[np.ndarray], np.ndarray]:
    exported = jax.export.deserialize(bytearray(contents))
    return lambda samples: np.asarray(exported.call(samples))


def get_metadata_path(model_path: Path) -> Path:
    return model_path.with_name(f"{model_path.name}.json")
