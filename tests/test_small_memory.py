"""Rematerialisation and gradient accumulation change the memory, and not the mathematics."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from conftest import random_variables

from kws_jax.config import make_config
from kws_jax.data.batch import Batch
from kws_jax.models.architecture import Layout, search_space
from kws_jax.models.cells import Cells
from kws_jax.training.accumulation import accumulated
from kws_jax.training.optimizers import make_optimizers
from kws_jax.training.step import initial_state, make_step


@jax.default_matmul_precision("highest")
def test_rematerialising_gives_the_same_gradients_in_less_memory(rng):
    space = search_space(Layout(nodes=3, channels=8), ["conv_3x3", "conv_5x5"])
    maps, mask = rng.normal(size=(4, 40, 20, 8)).astype("f"), np.ones((4, 1, 1, 1), bool)
    variables = random_variables(lambda key: Cells(space).init(key, maps, mask, False), rng)

    def measured(cells):
        def loss(variables, maps, mask):
            output, statistics = cells.apply(variables, maps, mask, True, mutable="batch_stats")
            return jnp.sin(output).mean(), statistics

        compiled = jax.jit(jax.grad(loss, has_aux=True)).lower(variables, maps, mask).compile()
        return compiled(variables, maps, mask), compiled.memory_analysis().temp_size_in_bytes

    (expected, plain), (actual, saving) = (measured(Cells(space, flag)) for flag in (False, True))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), actual, expected)
    assert saving < 0.8 * plain


def loss_for_each_label(variables, batch, key):
    """Like a task's, it is NaN on a batch that is all padding."""
    hidden = jnp.tanh(batch.samples[:, :, None] * variables["params"]).mean(1)
    errors = jnp.square(hidden @ variables["alpha"] - batch.ids) * batch.label_counts
    return errors.sum() / batch.label_counts.sum(), variables["batch_stats"] + 1


@pytest.mark.parametrize("mode", ["joint", "first_order", "second_order"])
@jax.default_matmul_precision("highest")
def test_accumulating_takes_the_whole_batchs_step_in_less_memory(mode, rng):
    label_counts = np.array([3, 1, 2, 5, 1, 4, 2, 0, 0, 0, 0])
    batches = [
        Batch(rng.normal(size=11), rng.normal(size=(11, 999)), *[label_counts] * 5) for _ in "ab"
    ]
    optimizers = make_optimizers(make_config({"train.schedule": "constant"}), 1)
    optimizers = optimizers._replace(weights=optax.sgd(0.5), alpha=optax.sgd(0.5))
    params, alpha = rng.normal(size=(2, 64)).astype("f")

    def measured(loss):
        variables = {"params": params, "alpha": alpha, "batch_stats": np.float32(0)}
        state = initial_state(variables, optimizers, 0)
        compiled = make_step(loss, optimizers, mode).lower(state, *batches).compile()
        state, metrics = compiled(state, *batches)
        memory = compiled.memory_analysis().temp_size_in_bytes
        return state.variables.pop("batch_stats"), (state.variables, metrics), memory

    _, expected, whole = measured(loss_for_each_label)
    parts, actual, saving = measured(accumulated(loss_for_each_label, 2))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), actual, expected)
    assert parts == 4 and saving < whole / 2
