"""The recognisers in PyTorch, as the benchmark's peers. Their batches have no padding."""

from typing import Any

import torch
from torch import nn
from torch.nn import functional

from benchmarks.torch_cells import TorchCells, conv_block
from benchmarks.torch_weights import TorchEncoder, as_maps, linear
from kws_jax.models.vgg import Vgg
from kws_jax.tasks.ctc import CtcTask


def _vgg(network: Vgg, params: Any) -> nn.Module:
    layers = [conv_block(params[f"conv_{i}"]) for i in (0, 1)]
    for stage, pool in enumerate(network.pools, 1):
        pair = (conv_block(params[f"conv_{2 * stage + i}"]) for i in (0, 1))
        layers += [nn.MaxPool2d(pool, ceil_mode=True), *pair]
    return nn.Sequential(*layers)


class TorchRecogniser(nn.Module):
    """A copy of the task's network: features [batch, time, bands] -> logits."""

    def __init__(self, task: CtcTask, variables: Any) -> None:
        super().__init__()
        network, params = task.network, variables["params"]
        is_vgg = isinstance(network, Vgg)
        module = _vgg(network, params) if is_vgg else TorchCells(network.architecture, variables)
        self.compilable = module.to(memory_format=torch.channels_last)
        # torch.compile does not take nn.LSTM.
        self.encoder, self.head = TorchEncoder(network, params["encoder"]), linear(params["head"])

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        frames = self.compilable(as_maps(features)).permute(2, 0, 3, 1).flatten(2)
        return self.head(self.encoder(frames)).transpose(0, 1)

    def loss(self, logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        (rows, length), scores = labels.shape, logits.transpose(0, 1).log_softmax(-1)
        total = functional.ctc_loss(
            scores, labels, [len(scores)] * rows, [length] * rows, reduction="sum"
        )
        return total / labels.numel()
