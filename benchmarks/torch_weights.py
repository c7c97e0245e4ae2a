"""PyTorch layers that hold copies of Flax parameters."""

from typing import Any

import numpy as np
import torch
from torch import nn


def tensor(array: Any) -> torch.Tensor:
    return torch.from_numpy(np.array(array))


def conv(params: Any, strides: Any = 1, dilation: int = 1, depthwise: bool = False) -> nn.Conv2d:
    """Its maps are [batch, channels, time, frequency], padded as ours are."""
    kernel = tensor(params["kernel"]).permute(3, 2, 0, 1).contiguous()
    outputs, inputs, *size = kernel.shape
    groups, padding = outputs if depthwise else 1, [taps // 2 * dilation for taps in size]
    has_bias = "bias" in params
    layer = nn.Conv2d(inputs * groups, outputs, size, strides, padding, dilation, groups, has_bias)
    layer.load_state_dict(
        {"weight": kernel} | ({"bias": tensor(params["bias"])} if has_bias else {})
    )
    return layer


def linear(params: Any) -> nn.Linear:
    layer = nn.Linear(*params["kernel"].shape)
    layer.load_state_dict({"weight": tensor(params["kernel"]).T, "bias": tensor(params["bias"])})
    return layer


def as_maps(features: torch.Tensor) -> torch.Tensor:
    """[batch, time, bands] -> one channel, channels-last."""
    return features[..., None].permute(0, 3, 1, 2)


class TorchEncoder(nn.Sequential):
    """[time, batch, features] -> [time, batch, 2 cells]."""

    def __init__(self, network: Any, params: Any) -> None:
        layers, cells, rate = network.lstm_layers, network.lstm_cells, network.dropout_rate
        width = len(params["lstm_0"]["forward_input"])
        lstm, weights = nn.LSTM(width, cells, layers, dropout=rate, bidirectional=True), {}
        for depth in range(layers):
            layer = params[f"lstm_{depth}"]
            for direction, suffix in ("forward", f"l{depth}"), ("backward", f"l{depth}_reverse"):
                weights[f"weight_ih_{suffix}"] = tensor(layer[f"{direction}_input"]).T
                weights[f"weight_hh_{suffix}"] = tensor(layer[f"{direction}_recurrent"]).T
                weights[f"bias_ih_{suffix}"] = tensor(layer[f"{direction}_bias"])
                weights[f"bias_hh_{suffix}"] = torch.zeros(4 * cells)
                getattr(lstm, f"bias_hh_{suffix}").requires_grad_(False)  # Ours has one bias.
        lstm.load_state_dict(weights)
        super().__init__(nn.Dropout(rate), lstm)

    def forward(self, frames: torch.Tensor) -> torch.Tensor:
        dropout, lstm = self
        return dropout(lstm(dropout(frames))[0])
