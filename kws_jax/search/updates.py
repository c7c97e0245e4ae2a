"""Gradients for the weights and for alpha under each mode of search.

Liu, Simonyan and Yang 2019, arXiv 1806.09055. A loss is (weights, alpha) -> (value, aux).
"""

from collections.abc import Callable
from typing import Any

import jax

Tree = Any
Loss = Callable[[Tree, Tree], tuple[jax.Array, Any]]


def first_order_gradient(held_out_loss: Loss, weights: Tree, alpha: Tree) -> tuple[jax.Array, Tree]:
    """(L_held(w, a), dL_held/da) at the current weights. No weight gradient is computed."""
    (value, _), gradient = jax.value_and_grad(held_out_loss, 1, has_aux=True)(weights, alpha)
    return value, gradient


def second_order_gradient(
    train_loss: Loss,
    held_out_loss: Loss,
    step_weights: Callable[[Tree], Tree],
    weights: Tree,
    alpha: Tree,
) -> tuple[jax.Array, Tree]:
    """(L_held(w', a), its exact derivative in a), where w' = step_weights(dL_train(w, a)/dw).

    With v the gradient of L_held with respect to that training gradient, the indirect term is
    d/da <dL_train/dw, v>. Mixed partials commute, so that is the derivative of dL_train/da along
    v: one forward-mode pass over a gradient that needs no kernel gradients.
    """

    def after_step(train_gradient: Tree, alpha: Tree) -> jax.Array:
        return held_out_loss(step_weights(train_gradient), alpha)[0]

    def alpha_gradient(weights: Tree) -> Tree:
        # Forward mode cannot cross a custom VJP that reverse mode left alone, such as a pool of the
        # stem's output. Asking for both gradients unfolds them all, and XLA drops the unused one.
        return jax.grad(train_loss, (0, 1), has_aux=True)(weights, alpha)[0][1]

    train_gradient, _ = jax.grad(train_loss, has_aux=True)(weights, alpha)
    # A head that the batch lacks has no gradient, and Muon's norm has no derivative at zero.
    train_gradient = jax.tree.map(lambda gradient: gradient + 1e-12, train_gradient)
    value, (direction, direct) = jax.value_and_grad(after_step, (0, 1))(train_gradient, alpha)
    _, indirect = jax.jvp(alpha_gradient, (weights,), (direction,))
    return value, jax.tree.map(lambda a, b: a + b, direct, indirect)
