"""Starts JAX for training, and chooses the precision that its devices are quick at."""

import contextlib
import ctypes
import gc
import platform
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp

from kws_jax import hosts
from kws_jax.training.compilation_cache import enable_compilation_cache

_TRIM_THRESHOLD, _MMAP_MAX = -1, -4  # mallopt's parameters, from malloc.h.


def _glibc() -> ctypes.CDLL | None:
    """Where it is what allocates the arrays."""
    is_used = platform.libc_ver()[0] == "glibc" and jax.default_backend() == "cpu"
    return ctypes.CDLL(None) if is_used else None


def _keep_freed_memory() -> None:
    """On a CPU, makes glibc reuse large blocks for the rest of the process.

    XLA allocates and frees one large buffer for each step. By default glibc maps it afresh every
    time, and the page faults take a third of a `:paper` step. Only the main thread's heap can hold
    such a block, so CPU steps are dispatched from there, which JAX heeds if it has not yet started.
    """
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    if libc := _glibc():
        libc.mallopt(_MMAP_MAX, 0)
        libc.mallopt(_TRIM_THRESHOLD, -1)


@contextlib.contextmanager
def compiling() -> Iterator[None]:
    """Collects no garbage, which would slow tracing, and then gives back the compiler's memory."""
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_collecting:
            gc.enable()
        if libc := _glibc():
            libc.malloc_trim(0)


def start_runtime() -> None:
    enable_compilation_cache()
    hosts.join()
    _keep_freed_memory()
    hosts.meet()


def training_dtype(precision: str) -> Any:
    """Of the activations. "auto" is bfloat16 on a TPU, and on a GPU from Ampere on."""
    if precision == "auto":
        device = jax.local_devices()[0]
        generation = str(getattr(device, "compute_capability", "")).partition(".")[0]
        is_quick = device.platform == "tpu" or (generation.isdecimal() and int(generation) >= 8)
        precision = "bfloat16" if is_quick else "float32"
    return jnp.dtype(precision)


def use_training_precision(precision: str) -> contextlib.AbstractContextManager[None]:
    """Returns the context in which to trace a step whose `train.precision` is `precision`.

    Float32 training needs it: by default, a float32 product or convolution rounds its operands to
    TF32 on a GPU, and to bfloat16 on a TPU.
    """
    if training_dtype(precision) == jnp.float32:
        return jax.default_matmul_precision("highest")
    return contextlib.nullcontext()
