"""The weights' optimizer, alpha's optimizer, and the schedule that they share."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from ml_collections import ConfigDict

_FINAL_RATE_SHARE = 0.01
Penalty = Callable[[Any], jax.Array]
"""alpha -> a term that is added to its loss."""


class Optimizers(NamedTuple):
    """`weights` and `alpha` give updates at the peak rate; the step scales them by the schedule."""

    weights: optax.GradientTransformation
    alpha: optax.GradientTransformation
    schedule: optax.Schedule
    plateau: optax.GradientTransformationExtraArgs


def _matrices(params: Any) -> Any:
    return jax.tree.map(lambda param: param.ndim > 1, params)


def _muon_axes(param: jax.Array) -> Any:
    """None leaves vectors and depthwise kernels, which mix no channels, to Adam."""
    if param.ndim < 2 or param.shape[-2] == 1:
        return None
    return optax.contrib.MuonDimensionNumbers(tuple(range(param.ndim - 1)), param.ndim - 1)


def _weights_optimizer(train: ConfigDict) -> optax.GradientTransformation:
    if train.optimizer == "sgd":
        return optax.chain(
            optax.add_decayed_weights(train.weight_decay),
            optax.sgd(train.learning_rate, train.momentum),
        )
    if train.optimizer == "adadelta":  # With Keras's epsilon, as in the keyword CNN's paper.
        return optax.adadelta(train.learning_rate, train.momentum, 1e-7, train.weight_decay)
    if train.optimizer == "muon":
        return optax.contrib.muon(
            train.learning_rate,
            beta=train.momentum,
            weight_decay=train.weight_decay,
            weight_decay_mask=_matrices,
            adam_b2=0.98,
            adam_eps_root=1e-12,
            muon_weight_dimension_numbers=lambda params: jax.tree.map(_muon_axes, params),
            consistent_rms=0.2,  # Adam's step size, so that one rate suits both.
        )
    # eps_root keeps the update differentiable at a zero gradient, as second_order needs.
    return optax.adamw(
        train.learning_rate,
        b1=train.momentum,
        b2=0.98,
        eps_root=1e-12,
        weight_decay=train.weight_decay,
        mask=_matrices,
    )


def _alpha_optimizer(search: ConfigDict, penalty: Penalty | None) -> optax.GradientTransformation:
    def add_penalty(gradient: Any, alpha: Any) -> Any:
        return optax.tree.add(gradient, jax.grad(penalty)(alpha)) if penalty else gradient

    return optax.chain(
        optax.stateless(add_penalty),
        optax.add_decayed_weights(search.weight_decay),
        optax.adam(search.learning_rate, b1=0.5, b2=0.999),
    )


def make_optimizers(
    config: ConfigDict, total_steps: int, penalty: Penalty | None = None
) -> Optimizers:
    train = config.train
    clip = optax.clip_by_global_norm(train.clip_norm) if train.clip_norm else optax.identity()

    def cosine(step: Any) -> jax.Array:
        warm_up = jnp.minimum((step + 1) / (train.warm_up_share * total_steps), 1)
        return warm_up * optax.cosine_decay_schedule(1.0, total_steps, _FINAL_RATE_SHARE)(step)

    return Optimizers(
        weights=optax.chain(clip, _weights_optimizer(train)),
        alpha=_alpha_optimizer(config.search, penalty) if "search" in config else optax.identity(),
        schedule=cosine if train.schedule == "cosine" else optax.constant_schedule(1.0),
        plateau=optax.contrib.reduce_on_plateau(train.plateau_factor, train.plateau_patience),
    )
