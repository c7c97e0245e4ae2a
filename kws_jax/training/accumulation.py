"""Gradient accumulation: a loss whose gradient is added up over parts of its batch."""

from typing import Any

import jax
import jax.numpy as jnp
import optax

from kws_jax.data.batch import Batch, round_up
from kws_jax.search.updates import Tree
from kws_jax.tasks.task import TaskLoss, Variables
from kws_jax.training.mesh import constrain_rows


def _parts(batch: Batch, size: int) -> Batch:
    """Arrays [parts, rows, ...]. Each part has `size` rows, padded to divide among the devices."""

    def split(array: jax.Array) -> jax.Array:
        others = [(0, 0)] * (array.ndim - 1)
        array = jnp.pad(array, [(0, -len(array) % size), *others])
        padding = round_up(size, jax.device_count()) - size
        return jnp.pad(array.reshape(-1, size, *array.shape[1:]), [(0, 0), (0, padding), *others])

    return jax.tree.map(split, batch)


def accumulated(task_loss: TaskLoss, size: int) -> TaskLoss:
    """`task_loss`, holding activations for only `size` rows at a time.

    Parts count by their labels, so only BatchNorm, which sees one part, tells the difference.
    """

    def loss(variables: Variables, batch: Batch, key: jax.Array) -> tuple[jax.Array, Any]:
        if len(batch.ids) <= size:
            return task_loss(variables, batch, key)

        def share_of_loss(trained: Tree, statistics: Tree, part: Batch) -> tuple[jax.Array, Tree]:
            whole = {**trained, "batch_stats": statistics}
            value, statistics = task_loss(whole, constrain_rows(part), key)
            return value * part.label_counts.sum() / batch.label_counts.sum(), statistics

        def forward(trained: Tree) -> tuple[tuple[jax.Array, Tree], Tree]:
            def add(totals: Tree, part: Batch) -> Tree:
                (total, statistics), gradients = totals
                (value, statistics), gradient = jax.value_and_grad(share_of_loss, has_aux=True)(
                    trained, statistics, part
                )
                return (total + value, statistics), optax.tree.add(gradients, gradient)

            def add_unless_padding(totals: Tree, part: Batch) -> tuple[Tree, None]:
                return jax.lax.cond(
                    part.label_counts.any(), add, lambda t, _: t, totals, part
                ), None

            start = (jnp.zeros(()), variables["batch_stats"]), optax.tree.zeros_like(trained)
            return jax.lax.scan(add_unless_padding, start, _parts(batch, size))[0]

        # Autodiff of the loop would store every part's activations.
        summed = jax.custom_vjp(lambda trained: forward(trained)[0])
        summed.defvjp(forward, lambda gradient, pulled: (optax.tree.scale(pulled[0], gradient),))
        return summed({name: tree for name, tree in variables.items() if name != "batch_stats"})

    return loss
