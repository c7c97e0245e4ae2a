"""Training steps and batch inference, beside the same networks in PyTorch."""

import contextlib
import os
import sys
import timeit
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np
import torch

from benchmarks import worker
from benchmarks.contenders import COMPILED, CONTENDERS, EAGER, OURS
from benchmarks.jobs import Inputs, Job, make_inputs
from benchmarks.worker import Worker
from kws_jax.training.runtime import training_dtype

STEPS = (
    "darts_asr:paper",
    "darts_asr:paper+search.mode=first_order",
    "darts_asr:paper+search.mode=second_order",
    "vgg_asr:paper",
    "cnn_kws:paper",
    "bcresnet_kws:paper",
    "darts_kws:paper",
    "darts_asr+search.mode=joint",
    "darts_asr",
    "darts_asr+search.mode=second_order",
    "vgg_asr",
    "cnn_kws",
    "bcresnet_kws",
    "resnet_kws",
    "darts_kws",
    "cnn_kws+model.name=bilstm",
    # Shapes that no layer was tuned on.
    "vgg_asr+model.channels=48+train.batch_size=5+seconds=7.3",
    "bcresnet_kws+model.tau=2+train.batch_size=51+seconds=1.5",
)
INFERENCE = (
    "darts_asr:paper",
    "vgg_asr:paper",
    "cnn_kws:paper",
    "bcresnet_kws:paper",
    "darts_asr",
    "vgg_asr",
    "bcresnet_kws",
    "resnet_kws",
    "darts_kws+model.architecture=kws_small",
    "cnn_kws+model.name=bilstm",
)
# The later losses also check the gradients and the optimizers, but each update magnifies rounding.
_LOSS_TOLERANCES = np.array([1e-4, 1e-3, 5e-3])
_WARM_UP_CALLS = 3
# Workers prepare side by side only where that will not slow them.
_AT_ONCE = max((os.cpu_count() or 1) // 2, 1)


class _Ready(NamedTuple):
    worker: Worker
    warm_up_seconds: float


def _matmul_rate(dtype: str) -> float:
    """Multiplies a second in a large matrix product, by the faster library."""
    device, size = ("cuda", 8192) if jax.default_backend() == "gpu" else ("cpu", 2048)
    one = jax.random.normal(jax.random.key(0), (size, size), dtype)
    other = torch.randn(size, size, dtype=getattr(torch, dtype), device=device)
    products = lambda: (one @ one).block_until_ready(), lambda: (other @ other)[0, 0].item()
    return size**3 / min(min(timeit.repeat(product, number=1, repeat=8)) for product in products)


def _check(job: Job, inputs: Inputs) -> None:
    """Against eager PyTorch: the compiled form is the same module."""
    job, count = (
        Job(job.name, job.trains, is_check=True),
        len(_LOSS_TOLERANCES) if job.trains else 1,
    )
    with Worker() as one, Worker() as other:
        pair = [w(worker.results, n, job, inputs, count) for w, n in ((one, OURS), (other, EAGER))]
        ours, peers = (future.result()[0] for future in pair)
    allowed = _LOSS_TOLERANCES * np.abs(ours) if job.trains else 1e-3 * np.abs(ours).max()
    if not (np.abs(ours - peers.reshape(ours.shape)) <= allowed).all():
        sys.exit(f"{job.name}: PyTorch gives {peers.ravel()[:3]}, and we give {ours.ravel()[:3]}.")


def _multiplies(job: Job, inputs: Inputs) -> float:
    """That plain convolutions would take. A backward pass is two forward ones, or one for alpha."""
    rows = len(inputs.features) * (3 if job.trains else 1) + 2 * inputs.held_out_rows * job.trains
    return job.task.multiplies_per_second(inputs.variables) * job.seconds * rows


def _row(job: Job, inputs: Inputs, ready: dict[str, _Ready], rounds: int, rate: float) -> dict:
    """Taking turns gives every contender the same noise."""
    turns = [
        [own.worker(worker.seconds_each, 0.4).result() for own in ready.values()]
        for _ in range(rounds)
    ]
    seconds = dict(zip(ready, np.median(turns, 0), strict=True))
    best = min((name for name in ready if name != OURS), key=seconds.get, default=None)
    shown = [ready[name] for name in (OURS, best) if name]
    return {
        "job": f"`{job.name}`",
        "batch": f"{len(inputs.features)} x {job.seconds:g} s",
        **{f"{n}, ms": f"{1e3 * seconds[n]:,.1f}" if n in seconds else "" for n in CONTENDERS},
        "ratio": f"{seconds[best] / seconds[OURS]:.2f}" if best else "",
        "GB": " / ".join(f"{own.worker(worker.peak_bytes).result() / 1e9:.2g}" for own in shown),
        "compiling, s": f"{ready[OURS].warm_up_seconds - _WARM_UP_CALLS * seconds[OURS]:.1f}",
        "matmul rate": f"{_multiplies(job, inputs) / seconds[OURS] / rate:.0%}" if best else "",
    }


def compare(names: Sequence[str], trains: bool, rounds: int, compiles: bool) -> Iterator[dict]:
    """A row for each job. PyTorch's CTC has no second derivative, so that mode has no peer."""
    print(f"jax {jax.__version__}, torch {torch.__version__}, {jax.devices()[0].device_kind}.")
    rate = _matmul_rate(training_dtype("auto").name if trains else "float32")
    print(f"A large matrix product runs at {2 * rate / 1e9:,.0f} GFLOP/s.\n")

    def warmed(name: str, job: Job, inputs: Inputs, stack: contextlib.ExitStack) -> _Ready:
        own = stack.enter_context(Worker())
        return _Ready(own, own(worker.results, name, job, inputs, _WARM_UP_CALLS).result()[1])

    jobs, together = [Job(name, trains) for name in names], max(_AT_ONCE // 2, 1)
    for start in range(0, len(jobs), together):
        with contextlib.ExitStack() as stack, ThreadPoolExecutor(2 * _AT_ONCE - 1) as pool:
            group: list[Any] = []
            for job in jobs[start : start + together]:
                inputs, has_peer = make_inputs(job), not (trains and job.mode == "second_order")
                check = pool.submit(_check, job, inputs) if has_peer else pool.submit(int)
                chosen = [OURS, *[EAGER, *[COMPILED] * compiles] * has_peer]
                warming = {name: pool.submit(warmed, name, job, inputs, stack) for name in chosen}
                group.append((job, inputs, check, warming))
            pool.shutdown()
            for job, inputs, check, warming in group:
                check.result()
                yield _row(
                    job, inputs, {n: own.result() for n, own in warming.items()}, rounds, rate
                )
