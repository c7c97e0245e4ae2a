"""The training state, and the one jitted step."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike

from kws_jax.search.derive import mean_entropy
from kws_jax.search.updates import Loss, Tree, first_order_gradient, second_order_gradient
from kws_jax.tasks.task import TaskLoss
from kws_jax.training.mesh import replicated
from kws_jax.training.optimizers import Optimizers

BILEVEL_MODES = "first_order", "second_order"


class TrainState(NamedTuple):
    step: jax.Array
    seed: jax.Array
    """Here, and not a constant of the step, so that one compiled step serves every seed."""
    variables: dict[str, Tree]
    """The collections params, batch_stats and, for a mixed network, alpha."""
    weights_optimizer: Tree
    alpha_optimizer: Tree
    plateau: Tree


def initial_state(
    variables: dict[str, Tree], optimizers: Optimizers, seed: ArrayLike
) -> TrainState:
    return TrainState(
        step=jnp.zeros((), jnp.int32),
        seed=jnp.asarray(seed, jnp.int32),
        variables=variables,
        weights_optimizer=optimizers.weights.init(variables["params"]),
        alpha_optimizer=optimizers.alpha.init(variables.get("alpha", {})),
        plateau=optimizers.plateau.init(variables["params"]),
    )


def _descend(
    optimizer: optax.GradientTransformation, state: Tree, values: Tree, gradient: Tree, scale: Any
) -> tuple[Tree, Tree]:
    updates, state = optimizer.update(gradient, state, values)
    return optax.tree.add_scale(values, scale, updates), state


def make_step(task_loss: TaskLoss, optimizers: Optimizers, mode: str) -> Any:
    """Returns the jitted (state, batch, held-out batch or None) -> (state, metrics).

    The state is donated. The mode "fixed" trains the weights alone, and passes any alpha through.
    """

    def step(state: TrainState, batch: Any, held_out: Any) -> tuple[TrainState, dict[str, Any]]:
        weights, alpha = state.variables["params"], state.variables.get("alpha", {})
        train_key, held_out_key = jax.random.split(
            jax.random.fold_in(jax.random.key(state.seed), state.step)
        )
        alpha_scale = optimizers.schedule(state.step)
        weights_scale = alpha_scale * state.plateau.scale

        def loss_on(batch: Any, key: jax.Array) -> Loss:
            return lambda weights, alpha: task_loss(
                {**state.variables, "params": weights, "alpha": alpha}, batch, key
            )

        def step_weights(gradient: Tree) -> tuple[Tree, Tree]:
            optimizer_state = state.weights_optimizer
            return _descend(optimizers.weights, optimizer_state, weights, gradient, weights_scale)

        def step_alpha(gradient: Tree) -> tuple[Tree, Tree]:
            return _descend(optimizers.alpha, state.alpha_optimizer, alpha, gradient, alpha_scale)

        train_loss, held_out_loss = loss_on(batch, train_key), loss_on(held_out, held_out_key)
        metrics = {}
        new_alpha, alpha_optimizer = alpha, state.alpha_optimizer
        if mode in BILEVEL_MODES:
            if mode == "first_order":
                held_out_value, alpha_gradient = first_order_gradient(held_out_loss, weights, alpha)
            else:
                held_out_value, alpha_gradient = second_order_gradient(
                    train_loss, held_out_loss, lambda g: step_weights(g)[0], weights, alpha
                )
            metrics["held_out_loss"] = held_out_value
            new_alpha, alpha_optimizer = step_alpha(alpha_gradient)
        if mode == "joint":
            (loss, statistics), (gradient, alpha_gradient) = jax.value_and_grad(
                train_loss, (0, 1), has_aux=True
            )(weights, alpha)
            new_alpha, alpha_optimizer = step_alpha(alpha_gradient)
        else:
            (loss, statistics), gradient = jax.value_and_grad(train_loss, has_aux=True)(
                weights, new_alpha
            )
        new_weights, weights_optimizer = step_weights(gradient)

        metrics |= {
            "loss": loss,
            "gradient_norm": optax.tree.norm(gradient),
            "rate_scale": weights_scale,
        }
        variables = {"params": new_weights, "batch_stats": statistics}
        if "alpha" in state.variables:
            variables["alpha"], metrics["alpha_entropy"] = new_alpha, mean_entropy(new_alpha)
        state = state._replace(
            step=state.step + 1,
            variables=variables,
            weights_optimizer=weights_optimizer,
            alpha_optimizer=alpha_optimizer,
        )
        return state, metrics

    return jax.jit(step, donate_argnums=0, out_shardings=replicated())
