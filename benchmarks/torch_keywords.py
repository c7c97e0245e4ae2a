"""The keyword networks in PyTorch, as the benchmark's peers. Their batches have no padding."""

from typing import Any

import torch
from torch import nn
from torch.nn import functional

from benchmarks.torch_cells import TorchCells
from benchmarks.torch_weights import TorchEncoder, as_maps, conv, linear
from kws_jax.models.bcresnet import BcResNet
from kws_jax.models.bilstm_classifier import BiLstmClassifier
from kws_jax.models.cnn import Cnn
from kws_jax.models.darts_kws import DartsKws
from kws_jax.models.resnet import SPECTRAL, TEMPORAL, ResNet, Stage
from kws_jax.tasks.keywords import KeywordTask


class _FlattenChannelsLast(nn.Module):
    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        return maps.permute(0, 2, 3, 1).flatten(1)


def _cnn(network: Cnn, variables: Any) -> list[nn.Module]:
    params = variables["params"]
    layers = [conv(params["conv_0"]), nn.MaxPool2d(2), nn.ReLU(True), nn.BatchNorm2d(32, 1e-3)]
    for stage in 1, 2, 3:
        layers += [conv(params[f"conv_{stage}"]), nn.MaxPool2d(2), nn.ELU()]
        layers.append(nn.Dropout(network.dropout_rate))
    layers += [_FlattenChannelsLast(), linear(params["hidden"]), nn.ELU()]
    return [*layers, nn.Dropout(network.head_dropout_rate), linear(params["head"])]


def _normalised_conv(params: Any, strides: Any = 1) -> nn.Module:
    layer = conv(params["conv"], strides)
    return nn.Sequential(layer, nn.BatchNorm2d(layer.out_channels), nn.ReLU(True))


class _Block(nn.Module):
    def __init__(self, params: Any, band_stride: int, dilation: int, dropout_rate: float) -> None:
        super().__init__()
        self.transition = _normalised_conv(params["transition"]) if "transition" in params else None
        self.frequency = conv(params["frequency"], (1, band_stride), depthwise=True)
        channels = self.frequency.out_channels
        self.frequency_norm = nn.BatchNorm2d(5 * channels)
        self.time = nn.Sequential(
            conv(params["time"], dilation=dilation, depthwise=True),
            nn.BatchNorm2d(channels),
            nn.SiLU(),
            conv(params["mix"]),
            nn.Dropout2d(dropout_rate),
        )

    def _sub_spectral_norm(self, maps: torch.Tensor) -> torch.Tensor:
        """Moves each group of bands into the channels and back, staying channels-last."""
        batch, channels, frames, bands = maps.shape
        grouped = maps.permute(0, 2, 3, 1).reshape(batch, frames, 5, -1, channels).transpose(2, 3)
        normalised = self.frequency_norm(grouped.flatten(3).permute(0, 3, 1, 2))
        grouped = normalised.permute(0, 2, 3, 1).unflatten(3, (5, channels)).transpose(2, 3)
        return grouped.reshape(batch, frames, bands, channels).permute(0, 3, 1, 2)

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        inputs = maps if self.transition is None else self.transition(maps)
        spectral = self._sub_spectral_norm(self.frequency(inputs))
        total = spectral + self.time(spectral.mean(3, keepdim=True))
        return functional.relu(total + maps if self.transition is None else total, inplace=True)


def _bcresnet(network: BcResNet, variables: Any) -> list[nn.Module]:
    params = variables["params"]
    layers = [_normalised_conv(params["stem"], (1, 2))]
    for name in sorted(name for name in params if name.startswith("block")):
        stage, index = map(int, name.split("_")[1:])
        stride = 2 if index == 0 and stage in (1, 2) else 1
        layers.append(_Block(params[name], stride, 2**stage, network.dropout_rate))
    return [*layers, *_classify(params)]


def _classify(params: Any) -> list[nn.Module]:
    collapse = conv(params["collapse"], depthwise=True)
    collapse.padding = (2, 0)
    pooled = nn.AdaptiveAvgPool2d(1), nn.Flatten()
    return [collapse, _normalised_conv(params["widen"]), *pooled, linear(params["head"])]


def _searched(network: DartsKws, variables: Any) -> list[nn.Module]:
    cells = nn.BatchNorm2d(1, affine=False), TorchCells(network.architecture, variables)
    return [*cells, nn.Dropout2d(network.dropout_rate), *_classify(variables["params"])]


class _Stage(nn.Module):
    def __init__(self, params: Any, stage: Stage) -> None:
        super().__init__()
        self.conv, self.is_residual = conv(params, stage.strides, stage.dilation), stage.is_residual
        self.norm = nn.BatchNorm2d(self.conv.out_channels)

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        filtered = self.norm(self.conv(maps))
        return functional.relu(filtered + maps if self.is_residual else filtered, inplace=True)


class _BandsAsChannels(nn.Module):
    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        return maps.permute(0, 2, 3, 1).flatten(2)[:, :, None].permute(0, 3, 1, 2)


def _resnet(network: ResNet, variables: Any) -> list[nn.Module]:
    params = variables["params"]
    layers = [_Stage(params[f"conv_{i}"], own) for i, own in enumerate(SPECTRAL + TEMPORAL)]
    layers.insert(len(SPECTRAL), _BandsAsChannels())
    pooled = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(network.dropout_rate)
    return [*layers, *pooled, linear(params["head"])]


class _BiLstm(nn.Module):
    def __init__(self, network: BiLstmClassifier, params: Any) -> None:
        super().__init__()
        self.encoder, self.head = TorchEncoder(network, params["encoder"]), linear(params["head"])
        self.norm = nn.BatchNorm1d(self.encoder[1].input_size, 1e-3, affine=False)

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        frames = maps[:, 0].transpose(0, 1)
        return self.head(self.encoder(self.norm(frames.flatten(0, 1)).view(frames.shape)).mean(0))


_LAYERS = {
    Cnn: _cnn,
    BcResNet: _bcresnet,
    ResNet: _resnet,
    DartsKws: _searched,
    BiLstmClassifier: lambda network, variables: [_BiLstm(network, variables["params"])],
}


class TorchKeywords(nn.Module):
    """A copy of the task's new network: features [batch, time, bands] -> logits."""

    def __init__(self, task: KeywordTask, variables: Any) -> None:
        super().__init__()
        layers = _LAYERS[type(task.network)](task.network, variables)
        self.compilable = nn.Sequential(*layers).to(memory_format=torch.channels_last)
        self.label_smoothing = task.label_smoothing

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return self.compilable(as_maps(features))

    def loss(self, logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return functional.cross_entropy(logits, labels[:, 0], label_smoothing=self.label_smoothing)
