"""MAC counts against hand-computed ones, and the budgets that use them."""

import types

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from conftest import STORED_RUNS, read_json
from jax import lax

from kws_jax.config_file import read_config
from kws_jax.errors import UserError
from kws_jax.experiments.searching import Search, layer_costs
from kws_jax.layers.convolution import convolve, shifted, weighted_sum
from kws_jax.layers.fusion import is_plain
from kws_jax.models.candidates import CANDIDATES, Learned, ParameterFree
from kws_jax.models.cost import count_macs
from kws_jax.search.derive import derive
from kws_jax.tasks.keywords import KeywordTask
from kws_jax.training.run_folder import RunRecord

FRAMES, BINS, CHANNELS = 13, 5, 4
POSITIONS = FRAMES * BINS
SQUARE = np.ones((CHANNELS, CHANNELS), np.float32)
MATMUL_MACS = POSITIONS * CHANNELS**2
NHWC = "NHWC", "HWIO", "NHWC"


class Wrapper(nn.Module):
    function: object

    @nn.compact
    def __call__(self, x):
        return self.function(x)


def count_by_path(function):
    x, module = jnp.zeros((1, FRAMES, BINS, CHANNELS)), Wrapper(function)
    return count_macs(module.apply, jax.eval_shape(module.init, jax.random.key(0), x), x)


def attend_over_time(x):
    return nn.MultiHeadDotProductAttention(num_heads=2)(x.swapaxes(1, 2)).swapaxes(1, 2)


def attend_without_parameters(x):
    weights = nn.softmax(jnp.einsum("bsfc,btfc->bfst", x, x))
    return jnp.einsum("bfst,btfc->bsfc", weights, x)


def apply_gru(x):
    return nn.RNN(nn.GRUCell(x.shape[-1]))(x.swapaxes(1, 2)).swapaxes(1, 2)


def apply_grouped_convolution(x):
    kernel = jnp.ones((3, 2, CHANNELS // 2, 6))
    return lax.conv_general_dilated(x, kernel, (2, 1), "VALID", None, None, NHWC, 2)


def apply_nested_scan(x):
    return lax.fori_loop(0, 2, lambda _, x: lax.fori_loop(0, 3, lambda _, x: x @ SQUARE, x), x)


def apply_cond(x):
    return lax.cond(x.sum() > 0, lambda x: x @ SQUARE, lambda x: x @ SQUARE @ SQUARE, x)


def apply_while_loop(x):
    return lax.while_loop(lambda x: x.sum() < 0, lambda x: x @ SQUARE, x)


matmul_with_vjp = jax.custom_vjp(lambda x: x @ SQUARE)
matmul_with_vjp.defvjp(lambda x: (x @ SQUARE, None), lambda _, gradient: (gradient @ SQUARE,))
matmul_with_jvp = jax.custom_jvp(lambda x: x @ SQUARE)
matmul_with_jvp.defjvps(lambda tangent, *_: tangent @ SQUARE)

SCORE_MACS = BINS * FRAMES**2 * CHANNELS
CASES = {
    # Four projections, then the scores and the weighted sum.
    "attention": (attend_over_time, 4 * MATMUL_MACS + 2 * SCORE_MACS),
    # Three gates, each from the input and from the state, at every frame.
    "gru": (apply_gru, 6 * MATMUL_MACS),
    "einsum": (attend_without_parameters, 2 * SCORE_MACS),
    "lax_convolution": (apply_grouped_convolution, (6 * 4 * 6) * (3 * 2 * 2)),
    "transposed_convolution": (lambda x: nn.ConvTranspose(4, (3, 3), (2, 2))(x), 9 * MATMUL_MACS),
    "nested_scan": (apply_nested_scan, 6 * MATMUL_MACS),
    "cond": (apply_cond, 2 * MATMUL_MACS),
    "remat": (lambda x: nn.remat(nn.Dense)(CHANNELS)(x), MATMUL_MACS),
    "vmap": (jax.vmap(lambda x: x @ SQUARE, 1), MATMUL_MACS),
    "custom_vjp": (matmul_with_vjp, MATMUL_MACS),
    "custom_jvp": (matmul_with_jvp, MATMUL_MACS),
    "tuned_convolution": (lambda x: convolve(x, jnp.ones((3, 3, 4, 4))), 9 * MATMUL_MACS),
}


@pytest.mark.parametrize("name", CASES)
def test_count_matches_hand_computed_macs(name):
    function, expected = CASES[name]
    assert sum(count_by_path(function).values()) == expected


def test_jitted_function_is_traced_again_in_plain_form():
    @jax.jit
    def filter_frames(x):
        if is_plain():
            return convolve(x, jnp.ones((3, 1, 1, CHANNELS)))
        return weighted_sum(shifted(x, (3, 1)), jnp.ones((3, CHANNELS)))

    # `init` caches the trace that has no convolution.
    assert count_by_path(filter_frames) == {(): 3 * POSITIONS * CHANNELS}


def test_cached_trace_is_attributed_to_each_caller():
    dense = nn.Dense(CHANNELS, use_bias=False, parent=None)
    shared = jax.jit(lambda x: dense.apply({"params": {"kernel": SQUARE}}, x))
    counts = count_by_path(lambda x: Wrapper(shared, name="b/c")(Wrapper(shared, name="a")(x)))
    assert counts == {("a",): MATMUL_MACS, ("b/c",): MATMUL_MACS}


@pytest.mark.parametrize("run_directory", sorted(STORED_RUNS.iterdir()), ids=lambda path: path.name)
def test_built_in_models_keep_their_released_counts(run_directory):
    task = RunRecord.read(run_directory).task()
    macs = task.multiplies_per_second(jax.eval_shape(task.init, jax.random.key(0)))
    assert macs == read_json(run_directory / "results.json")["multiplies"]


def create_search(max_macs):
    """Returns a search between `skip` and the candidate `custom`, on 26 x 10 x 4 feature maps."""
    overrides = {
        "model.candidates": "custom,skip",
        "model.nodes": "2",
        "model.channels": "4",
        "model.stem_strides": "((2,2),)",
        "model.cell_pools": "((1,2),)",
        "search.max_parameter_free": "1",
        "search.max_multiplies": str(max_macs),
    }
    config = read_config("darts_kws", overrides)
    task = KeywordTask.from_config(config, ["a", "b"], 0.5)
    return Search.of(types.SimpleNamespace(record=RunRecord(config, {}, ""), task=task))


def count_derived_macs(search):
    """Returns (the edges that keep `custom`, the MACs) when alpha prefers it on every edge."""
    alpha = {edge.name: np.array(edge.candidates) == "custom" for edge in search.space.edges}
    alpha = jax.tree.map(lambda is_custom: is_custom.astype(float), alpha)
    architecture = derive(search.space, alpha, search.edges_per_node, search.budgets)
    macs = layer_costs(search.data.task.with_architecture(architecture))["multiplies"]
    return sum(edge.candidates == ("custom",) for edge in architecture.edges), sum(macs.values())


@pytest.mark.parametrize(
    ("candidate", "window_macs"),
    [
        (Learned(lambda x, _: attend_over_time(x)), 4 * 260 * 16 + 2 * 10 * 26**2 * 4),
        (Learned(lambda x, _: apply_gru(x)), 6 * 260 * 16),
        (ParameterFree(lambda x, _: attend_without_parameters(x)), 2 * 10 * 26**2 * 4),
    ],
    ids=["attention", "gru", "parameter_free_attention"],
)
def test_custom_candidate_is_held_to_max_multiplies(candidate, window_macs, monkeypatch):
    monkeypatch.setitem(CANDIDATES, "custom", candidate)
    edge_macs = 2 * window_macs  # The window is half a second.
    (budget,) = create_search(1e9).budgets
    assert [sorted(costs) for costs in budget.by_edge.values()] == [[0, edge_macs]] * 3
    search = create_search(budget.fixed + 1.5 * edge_macs)
    assert count_derived_macs(search) == (1, budget.fixed + edge_macs)


def test_budget_refuses_macs_in_a_while_loop(monkeypatch, caplog):
    monkeypatch.setitem(CANDIDATES, "custom", Learned(lambda x, _: apply_while_loop(x)))
    with pytest.raises(UserError, match=r"max_multiplies cannot bound cells/\w+_custom, which"):
        create_search(1e9)
    assert "only one iteration" in caplog.text
