"""The update rules, on the real cell and the real step."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.flatten_util import ravel_pytree

from kws_jax.config import make_config
from kws_jax.layers.pooling import average_pool_3x3, max_pool_3x3
from kws_jax.models.architecture import Layout, search_space
from kws_jax.models.candidates import PAPER_CANDIDATES
from kws_jax.models.cells import Cells
from kws_jax.search.derive import derive
from kws_jax.search.updates import first_order_gradient, second_order_gradient
from kws_jax.training.mesh import replicate
from kws_jax.training.optimizers import make_optimizers
from kws_jax.training.step import initial_state, make_step

MODES = ["joint", "first_order", "second_order"]
SHAPE = (4, 12, 12, 2)
MASK = np.ones((4, 12, 1, 1), bool)
SPACE = search_space(Layout(nodes=1, channels=2), PAPER_CANDIDATES)
CELL = Cells(SPACE)


def cell_loss(variables, batch, key):
    output, mutated = CELL.apply(variables, batch[0], MASK, True, mutable="batch_stats")
    return jnp.square(output - batch[1]).mean(), mutated["batch_stats"]


@pytest.fixture(scope="module")
def cell_variables():
    return jax.device_get(CELL.init(jax.random.key(0), np.zeros(SHAPE, np.float32), MASK, False))


def far_corner(maps, mask):
    """Only a dilated 5x5 kernel reaches four frames and four bands away."""
    shifted = jax.nn.relu(jnp.pad(maps, [(0, 0), (0, 4), (0, 4), (0, 0)])[:, 4:, 4:])
    return (shifted - shifted.mean()) / shifted.std()


@pytest.mark.parametrize("mode", MODES)
def test_search_picks_the_only_candidate_that_solves_the_task(mode, cell_variables, rng):
    config = make_config({"search.learning_rate": 0.15, "train.learning_rate": 0.02})
    optimizers = make_optimizers(config, 200)
    step = make_step(cell_loss, optimizers, mode)
    tasks = {
        "dilated_conv_5x5": far_corner,
        "max_pool_3x3": max_pool_3x3,
        "average_pool_3x3": average_pool_3x3,
        "skip": lambda maps, mask: maps,
    }
    for candidate, target in tasks.items():
        state, target = replicate(initial_state(cell_variables, optimizers, 0)), jax.jit(target)
        for _ in range(200):
            batches = [(x, target(x, MASK)) for x in rng.normal(size=(2, *SHAPE)).astype("f")]
            state, _ = step(state, *batches)
        (edge,) = derive(SPACE, state.variables["alpha"], 2).edges
        assert edge.candidates == (candidate,)
        assert jax.nn.softmax(state.variables["alpha"][edge.name]).max() > 0.4


@pytest.mark.parametrize("optimizer", ["sgd", "adamw", "muon"])
def test_second_order_gradient_matches_finite_differences(optimizer, cell_variables, rng):
    with jax.enable_x64():
        variables = jax.tree.map(lambda x: x + rng.normal(0, 0.1, x.shape), cell_variables)
        weights, (alpha, unravel) = variables["params"], ravel_pytree(variables["alpha"])
        config = make_config({"train.optimizer": optimizer, "train.learning_rate": 0.3})
        descent = make_optimizers(config, 10).weights
        _, state = descent.update(weights, descent.init(weights), weights)  # Gives it momentum.

        def loss_on(batch):
            return lambda w, a: cell_loss(
                variables | {"params": w, "alpha": unravel(a)}, batch, None
            )

        def step_weights(gradient):
            return optax.apply_updates(weights, descent.update(gradient, state, weights)[0])

        train, held_out = map(loss_on, rng.normal(size=(2, 2, *SHAPE)))

        @jax.jit
        def unrolled(alpha):
            return held_out(step_weights(jax.grad(lambda w: train(w, alpha)[0])(weights)), alpha)[0]

        @jax.jit
        def gradients(alpha):
            exact = second_order_gradient(train, held_out, step_weights, weights, alpha)[1]
            stepped = step_weights(jax.grad(lambda w: train(w, alpha)[0])(weights))
            return exact, first_order_gradient(held_out, stepped, alpha)[1]

        expected = [(unrolled(alpha + h) - unrolled(alpha - h)) / 2e-6 for h in 1e-6 * np.eye(7)]
        exact, direct_only = gradients(alpha)
        np.testing.assert_allclose(exact, expected, rtol=1e-5, atol=1e-9)
        assert not np.allclose(direct_only, expected, rtol=1e-3, atol=1e-9)


def test_second_order_copes_with_a_head_that_only_the_held_out_batch_uses(rng):
    weights = dict(zip("ab", rng.normal(size=(2, 3, 3)).astype(np.float32), strict=True))
    muon = make_optimizers(make_config({"train.optimizer": "muon"}), 10).weights

    def loss_of(head):
        return lambda w, alpha: (jnp.square(alpha * w[head]).sum(), {})

    def step_weights(gradient):
        return optax.apply_updates(weights, muon.update(gradient, muon.init(weights), weights)[0])

    both = loss_of("a"), loss_of("b"), step_weights
    _, gradient = jax.jit(lambda alpha: second_order_gradient(*both, weights, alpha))(2.0)
    assert gradient == pytest.approx(4 * np.square(weights["b"]).sum(), rel=1e-2)


def scalar_step(mode, weights_rate, alpha_rate):
    """One step of plain descent on L = (w a - target)^2 / 2, from w = 2, a = 3."""

    def loss(variables, target, key):
        return (variables["params"] * variables["alpha"][0] - target) ** 2 / 2, {}

    optimizers = make_optimizers(make_config({"train.schedule": "plateau"}), 1)._replace(
        weights=optax.sgd(weights_rate), alpha=optax.sgd(alpha_rate)
    )
    variables = {"params": jnp.array(2.0), "alpha": jnp.array([3.0]), "batch_stats": {}}
    state, _ = make_step(loss, optimizers, mode)(initial_state(variables, optimizers, 0), 5.0, 4.0)
    return float(state.variables["params"]), float(state.variables["alpha"][0])


@pytest.mark.parametrize(
    ("mode", "alpha_gradient"),
    # Second order: w' = 2 - 0.1 (6 - 5) 3 = 1.7, and dw'/da = -0.1 (2 * 6 - 5) = -0.7.
    [("joint", 1 * 2), ("first_order", 2 * 2), ("second_order", (1.7 * 3 - 4) * (1.7 - 0.7 * 3))],
)
def test_each_mode_takes_the_step_worked_out_by_hand(mode, alpha_gradient):
    alpha = 3 - 0.01 * alpha_gradient
    seen = 3 if mode == "joint" else alpha
    assert scalar_step(mode, 0.1, 0.01) == pytest.approx((2 - 0.1 * (2 * seen - 5) * seen, alpha))


@pytest.mark.parametrize("mode", MODES)
def test_each_optimizer_touches_only_its_own_collection(mode):
    weight, alpha = scalar_step(mode, weights_rate=0.1, alpha_rate=0.0)
    assert weight != 2 and alpha == 3
    weight, alpha = scalar_step(mode, weights_rate=0.0, alpha_rate=0.1)
    assert weight == 2 and alpha != 3
