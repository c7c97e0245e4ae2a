"""A training step or a batch of inference, in kws_jax and in PyTorch.

Ours starts from what a run has on the host. PyTorch gets its features ready-made on its device,
and has no masks or augmentation to apply. Neither waits for its result.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import torch

from benchmarks.jobs import Inputs, Job
from benchmarks.torch_keywords import TorchKeywords
from benchmarks.torch_optimizers import alpha_optimizer, weights_stepper
from benchmarks.torch_recognisers import TorchRecogniser
from benchmarks.torch_weights import tensor
from kws_jax.config import spots_keywords
from kws_jax.data.background import read_noise
from kws_jax.training.mesh import replicate, shard_rows
from kws_jax.training.optimizers import make_optimizers
from kws_jax.training.runtime import compiling, training_dtype
from kws_jax.training.step import initial_state, make_step

Work = Callable[[], Any]
"""Gives a step's loss, or a batch's logits."""
OURS, EAGER, COMPILED = "kws_jax", "eager", "compiled"


def ours(job: Job, inputs: Inputs) -> Work:
    config, task, batch = job.config, job.task, inputs.batch
    if not job.trains:
        logits, variables = jax.jit(task.logits), replicate(inputs.variables)
        audio = batch.samples, batch.sample_counts
        return lambda: jax.tree.leaves(logits(variables, *shard_rows(audio)))[0]
    optimizers = make_optimizers(config, total_steps=1000)
    loss = functools.partial(task.loss, dtype=training_dtype(config.train.precision))
    if spots_keywords(config):
        loss = functools.partial(loss, noise=read_noise((), "train", task.sample_rate))
        if not task.front_end.augments:  # As a run has them after its first epoch.
            batch = batch._replace(samples=inputs.features)
    start = jax.jit(lambda variables: initial_state(variables, optimizers, config.seed))
    state, step = replicate(start(inputs.variables)), make_step(loss, optimizers, job.mode)
    rows = inputs.held_out_rows
    batches = batch, jax.tree.map(lambda own: own[:rows], batch) if rows else None
    with compiling():
        step = step.lower(state, *shard_rows(batches)).compile()

    def run() -> Any:
        nonlocal state
        state, metrics = step(state, *shard_rows(batches))
        return metrics["loss"]

    return run


def _torch_step(job: Job, inputs: Inputs, model: torch.nn.Module, loss: Callable) -> Work:
    trained = {name: p for name, p in model.named_parameters() if p.requires_grad}
    alpha = [trained.pop(name) for name in list(trained) if "alpha" in name]
    step_weights = weights_stepper(job.config.train, weights := list(trained.values()))
    search = alpha and alpha_optimizer(job.config.search, alpha)

    def differentiate(chosen: list[torch.Tensor], rows: int | None) -> torch.Tensor:
        """With no gradient that nobody uses."""
        if inputs.held_out_rows:
            for param in *weights, *alpha:
                param.requires_grad_(False)
            for param in chosen:
                param.requires_grad_(True)
        model.zero_grad()
        (value := loss(rows)).backward()
        return value.detach()

    def run() -> torch.Tensor:
        if inputs.held_out_rows:
            differentiate(alpha, inputs.held_out_rows)
            search.step()
        value = differentiate(weights, None)
        step_weights()
        if search and not inputs.held_out_rows:
            search.step()
        return value

    return run


def pytorch(job: Job, inputs: Inputs, compiled: bool) -> Work:
    device = "cuda" if jax.default_backend() == "gpu" else "cpu"
    torch.backends.cudnn.benchmark = not job.is_check
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = not job.is_check
    peer = TorchKeywords if spots_keywords(job.config) else TorchRecogniser
    model = peer(job.task, inputs.variables).to(device).train(job.trains)
    if compiled:
        # Module.compile() would pass over a plain nn.Sequential.
        options = {"freezing": not job.trains, "triton.cudagraphs": device == "cuda"}
        model.compilable = torch.compile(model.compilable, dynamic=False, options=options)
    features, labels = (tensor(own).to(device) for own in (inputs.features, inputs.batch.labels))
    if not job.trains:
        return torch.no_grad()(lambda: model(features))
    is_narrow = training_dtype(job.config.train.precision) == "bfloat16"

    @torch.autocast(device, torch.bfloat16, is_narrow)
    def loss(rows: int | None) -> torch.Tensor:
        torch.compiler.cudagraph_mark_step_begin()
        return model.loss(model(features[:rows]), labels[:rows])

    return _torch_step(job, inputs, model, loss)


CONTENDERS: dict[str, Callable[[Job, Inputs], Work]] = {
    OURS: ours,
    EAGER: functools.partial(pytorch, compiled=False),
    COMPILED: functools.partial(pytorch, compiled=True),
}
