"""A stem and searched cells in PyTorch."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.torch_weights import conv, tensor
from kws_jax.models.architecture import Architecture
from kws_jax.models.cells import SCOPE, edge_alphas, operation_name

_PARAMETER_FREE = {
    "average_pool_3x3": lambda maps: functional.avg_pool2d(maps, 3, 1, 1, count_include_pad=False),
    "max_pool_3x3": lambda maps: functional.max_pool2d(maps, 3, 1, 1),
    "skip": lambda maps: maps,
}


def _norm(params: Any) -> nn.Module:
    return nn.BatchNorm2d(params["conv"]["kernel"].shape[-1], affine=False)


def conv_block(params: Any, strides: tuple[int, int] = (1, 1)) -> nn.Module:
    return nn.Sequential(conv(params["conv"], strides), nn.ReLU(True), _norm(params))


class _BroadcastResidual(nn.Module):
    def __init__(self, params: Any) -> None:
        super().__init__()
        self.frequency = conv(params["frequency"], depthwise=True)
        time = conv(params["time"], depthwise=True)
        self.time = nn.Sequential(time, _norm(params), nn.SiLU(), conv(params["conv"]))

    def forward(self, maps: Tensor) -> Tensor:
        spectral = self.frequency(maps)
        return maps + spectral + self.time(spectral.mean(3, keepdim=True))


def _operation(name: str, params: Any) -> nn.Module:
    dilation = 1 + ("dilated" in name)
    if name == "broadcast_residual":
        layers = [_BroadcastResidual(params)]
    elif "separable" in name:
        layers = [conv(params["depthwise"], 1, dilation, depthwise=True), conv(params["conv"])]
    else:
        layers = [conv(params["conv"], 1, dilation)]
    return nn.Sequential(*layers, nn.ReLU(True), _norm(params))


def _joined(nodes: list[Tensor], pool: tuple[int, int]) -> Tensor:
    if pool != (1, 1):
        nodes = [functional.max_pool2d(node, pool, ceil_mode=True) for node in nodes]
    return torch.cat(nodes, 1) if len(nodes) > 1 else nodes[0]


class TorchCells(nn.Module):
    def __init__(self, architecture: Architecture, variables: Any) -> None:
        super().__init__()
        params, self.layout = variables["params"][SCOPE], architecture.layout
        self.cells = [architecture.incoming(cell) for cell in range(len(self.layout.cell_pools))]
        strides = enumerate(self.layout.stem_strides)
        self.stem = nn.Sequential(*(conv_block(params[f"stem_{i}"], own) for i, own in strides))
        joins = (conv_block(params[f"join_{cell}"]) for cell in range(1, len(self.cells)))
        self.joins = nn.ModuleList([nn.Identity(), *joins])
        self.operations = nn.ModuleDict()
        for edge in architecture.edges:
            for name in set(edge.candidates) - set(_PARAMETER_FREE):
                key = operation_name(edge, name)
                self.operations[key] = _operation(name, params[key])
        alphas = edge_alphas(variables) if architecture.is_mixed else {}
        self.alpha = nn.ParameterDict({name: tensor(own) for name, own in alphas.items()})

    def _cell(self, incoming: list, maps: Tensor) -> list[Tensor]:
        nodes, shared = [maps], {}
        for edges in incoming:
            total = None
            for edge in edges:
                outputs, source = [], nodes[edge.source]
                for name in edge.candidates:
                    if name not in _PARAMETER_FREE:
                        outputs.append(self.operations[operation_name(edge, name)](source))
                        continue
                    # Like ours, it pools each node once for all its outgoing edges.
                    if (key := (name, edge.source)) not in shared:
                        shared[key] = _PARAMETER_FREE[name](source)
                    outputs.append(shared[key])
                if len(outputs) == 1:
                    total = outputs[0] if total is None else total + outputs[0]
                    continue
                weights = self.alpha[edge.name].softmax(0).to(source.dtype)
                for weight, output in zip(weights, outputs, strict=True):
                    total = weight * output if total is None else total.addcmul(weight, output)
            nodes.append(total)
        return nodes[1:]

    def forward(self, maps: Tensor) -> Tensor:
        nodes = [self.stem(maps)]
        for pool, join, cell in zip(self.layout.cell_pools, self.joins, self.cells, strict=True):
            nodes = self._cell(cell, join(_joined(nodes, pool)))
        return _joined(nodes, self.layout.pool)
