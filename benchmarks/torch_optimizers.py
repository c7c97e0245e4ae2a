"""A config's optimizers in PyTorch."""

from collections.abc import Callable

import torch
from ml_collections import ConfigDict
from torch import Tensor, optim


def alpha_optimizer(search: ConfigDict, alpha: list[Tensor]) -> optim.Optimizer:
    rate, decay = search.learning_rate, search.weight_decay
    return optim.Adam(alpha, rate, (0.5, 0.999), weight_decay=decay, fused=True)


def _as_matrix(kernel: Tensor) -> Tensor:
    """Of a channels-last kernel, this is a view."""
    return kernel.movedim(1, -1).flatten(1)


class _Muon(optim.Optimizer):
    """PyTorch's own works in bfloat16, which many CPUs emulate, at a twentieth of the speed."""

    def __init__(self, kernels: list[Tensor], rate: float, momentum: float, decay: float) -> None:
        super().__init__(kernels, {})
        self.kernels, self.rate, self.momentum, self.decay = kernels, rate, momentum, decay
        self.matrices = [_as_matrix(kernel.detach()) for kernel in kernels]
        self.averages = [*map(torch.zeros_like, self.matrices)]

    @torch.no_grad()
    def step(self) -> None:
        for kernel, matrix, average in zip(self.kernels, self.matrices, self.averages, strict=True):
            gradient = _as_matrix(kernel.grad)
            update = gradient.lerp(average.lerp_(gradient, 1 - self.momentum), self.momentum)
            is_tall = matrix.shape[0] > matrix.shape[1]
            update = (update.T if is_tall else update) / (update.norm() + 1e-8)
            update = update.bfloat16() if update.is_cuda else update
            for _ in range(5):
                gram = update @ update.T
                factor = gram.addmm(gram, gram, beta=-4.775, alpha=2.0315)
                update = update.addmm(factor, update, beta=3.4445)
            size = self.rate * 0.2 * max(matrix.shape) ** 0.5
            matrix.mul_(1 - self.rate * self.decay).sub_(
                update.T if is_tall else update, alpha=size
            )


def weights_stepper(train: ConfigDict, weights: list[Tensor]) -> Callable[[], None]:
    rate, momentum, decay = train.learning_rate, train.momentum, train.weight_decay
    if train.optimizer == "adadelta":
        optimizers = [optim.Adadelta(weights, rate, momentum, 1e-7)]
    elif train.optimizer == "sgd":
        optimizers = [optim.SGD(weights, rate, momentum, weight_decay=decay, fused=True)]
    else:
        is_muon = train.optimizer == "muon"
        kernels = dict.fromkeys(w for w in weights if is_muon and w.ndim > 1 and w.shape[1] > 1)
        others = [weight for weight in weights if weight not in kernels]
        optimizers = [optim.AdamW(others, rate, (momentum, 0.98), weight_decay=decay, fused=True)]
        if kernels:
            optimizers.append(_Muon([*kernels], rate, momentum, decay))

    def step() -> None:
        if train.clip_norm:
            torch.nn.utils.clip_grad_norm_(weights, train.clip_norm)
        for optimizer in optimizers:
            optimizer.step()

    return step
