"""A process for each contender, which keeps their heaps and threads apart. Linux only."""

import multiprocessing
import re
import time
from concurrent.futures import Future, ProcessPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np
import torch

from benchmarks.contenders import CONTENDERS, OURS, Work
from benchmarks.jobs import Inputs, Job
from kws_jax.training.runtime import start_runtime


def _fetched(result: Any) -> np.ndarray:
    return np.asarray(result.float().cpu() if isinstance(result, torch.Tensor) else result)


def _resident_bytes(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


class _State:
    name: str
    work: Work
    bytes_before: int


def _prepare(name: str, job: Job, inputs: Inputs) -> None:
    jax.config.update("jax_enable_compilation_cache", False)
    jax.config.update("jax_default_matmul_precision", "highest" if job.is_check else None)
    start_runtime()  # As a run does. PyTorch gets the same help.
    _State.name, _State.bytes_before = name, _resident_bytes("VmRSS")
    _State.work = CONTENDERS[name](job, inputs)


def results(name: str, job: Job, inputs: Inputs, count: int) -> tuple[np.ndarray, float]:
    """(what the work gives the first `count` times, the seconds that those and compiling take)."""
    started = time.perf_counter()
    _prepare(name, job, inputs)
    return np.array([_fetched(_State.work()) for _ in range(count)]), time.perf_counter() - started


def seconds_each(least_seconds: float) -> float:
    time.sleep(0.2)  # The last contender's idle threads spin for a moment.
    started, count = time.perf_counter(), 0
    while not count or time.perf_counter() - started < least_seconds:
        last, count = _State.work(), count + 1
    _fetched(last)
    return (time.perf_counter() - started) / count


def peak_bytes() -> int:
    """Of a GPU, or else what the process has grown by, its compiler's memory included."""
    if jax.default_backend() != "gpu":
        return _resident_bytes("VmHWM") - _State.bytes_before
    if _State.name == OURS:
        return jax.local_devices()[0].memory_stats()["peak_bytes_in_use"]
    return torch.cuda.max_memory_allocated()


class Worker(ProcessPoolExecutor):
    def __init__(self) -> None:
        super().__init__(1, multiprocessing.get_context("spawn"))

    def __call__(self, *call: Any) -> Future:
        return self.submit(*call)
