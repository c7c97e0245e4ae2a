"""The whole network: padding never shows, and its size is what its layers add up to."""

import jax
import numpy as np
import pytest
from conftest import TINY, random_variables

from kws_jax.config import as_vgg, make_config
from kws_jax.config_file import read_config
from kws_jax.data.batch import Batch, pad_rows
from kws_jax.models.architecture import Architecture, Edge, Layout
from kws_jax.models.candidates import CANDIDATES, PAPER_CANDIDATES
from kws_jax.models.cells import Cells
from kws_jax.tasks.ctc import CtcTask, row_losses

LENGTHS = [5003, 1, 2561]
MASK = np.ones((1, 2, 1, 1), bool)
# Strides and pooling together, so that lengths round at every stage.
SETTINGS = TINY | {"model.stem_strides": ((2, 2),), "model.pool": (3, 2), "model.lstm_layers": 2}
STACKED = {
    "model.cell_pools": ((1, 1), (3, 2)),
    "model.pool": (1, 1),
    "model.widening": 1.5,
    "model.lstm_layers": 1,
    "model.candidates": ",".join(CANDIDATES.keys() - PAPER_CANDIDATES),
    "search.channel_share": 0.5,
}


@pytest.fixture(scope="module", params=["darts_asr", "vgg_asr", "stacked"])
def task(request):
    config = make_config(SETTINGS | (STACKED if request.param == "stacked" else {}))
    if request.param == "vgg_asr":
        config = as_vgg(config, 3)
    return CtcTask.from_config(config, {"one": "abc", "two": "wxyz"})


@jax.default_matmul_precision("highest")
def test_inference_is_the_same_alone_and_in_a_padded_batch(task, rng):
    variables, logits = random_variables(task.init, rng), jax.jit(task.logits)
    audio = [rng.normal(size=length) for length in LENGTHS]
    together, counts = logits(variables, *pad_rows(audio, (4, 7777), np.float32))
    assert list(counts) == [6, 1, 3, 0]
    for row, samples in enumerate(audio):
        alone, _ = logits(variables, *pad_rows([samples], (1, len(samples)), np.float32))
        np.testing.assert_allclose(together[row, :, : counts[row]], alone[0], atol=1e-4)


@jax.default_matmul_precision("highest")
def test_training_ignores_padding_and_row_order(task, rng):
    variables = random_variables(task.init, rng)
    audio, labels = [rng.normal(size=n) for n in (5003, 3000, 2561)], [(1, 2, 2), (3,), (2, 1)]

    def loss(params, batch, key):
        return task.loss(variables | {"params": params}, batch, key)

    differentiate = jax.jit(jax.value_and_grad(loss, has_aux=True))

    def outcome(order, rows, samples, label_room, seed=0):
        batch = Batch(
            np.pad(order, (0, rows - 3)),
            *pad_rows([audio[i] for i in order], (rows, samples), np.float32),
            np.ones(rows, int),
            *pad_rows([labels[i] for i in order], (rows, label_room), np.int32),
            np.pad(order, (0, rows - 3)) % 2,
        )
        return jax.tree.leaves(differentiate(variables["params"], batch, jax.random.key(seed)))

    tight = outcome([0, 1, 2], 3, 5600, 3)
    for actual, expected in zip(outcome([2, 0, 1], 5, 9001, 6), tight, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-4)
    assert outcome([0, 1, 2], 3, 5600, 3, seed=1)[0] != tight[0]


@pytest.mark.parametrize("labels", [(1,), (1, 2, 3), (1, 1, 2, 2)])
def test_fewest_samples_is_exactly_where_ctc_becomes_possible(task, labels, rng):
    fewest = task.fewest_samples(labels)
    audio = pad_rows([np.ones(fewest), np.ones(fewest - 1)], (2, 7777), np.float32)
    logits, counts = jax.jit(task.logits)(random_variables(task.init, rng), *audio)
    targets = pad_rows([labels], (1, 4), np.int32)
    enough, short = (row_losses(logits[i : i + 1, 0], counts[i : i + 1], *targets) for i in (0, 1))
    assert enough < 100 < short


def test_cell_adds_up_softmax_weighted_edges(rng):
    pair = ("skip", "max_pool_3x3")
    edges = Edge(0, 0, 1, pair), Edge(0, 0, 2, ("skip",)), Edge(0, 1, 2, (*pair, "zero"))
    alpha = {edges[0].name: np.log([3.0, 1.0]), edges[2].name: np.log([1.0, 4.0, 5.0])}
    maps = rng.normal(size=(1, 2, 2, 1))  # Every 3x3 window covers all of it.
    cells = Cells(Architecture(Layout(nodes=2, channels=1), edges))
    first, second = np.split(cells.apply({"alpha": alpha}, maps, MASK, False), 2, -1)
    np.testing.assert_allclose(first, 0.75 * maps + 0.25 * maps.max(), atol=1e-6)
    np.testing.assert_allclose(second, maps + 0.1 * first + 0.4 * first.max(), atol=1e-6)


def test_paper_preset_has_the_published_sizes():
    task = CtcTask.from_config(read_config("darts_asr:paper"), {"x": "abc"})
    variables = jax.eval_shape(task.init, jax.random.key(0))
    assert [alpha.shape for alpha in jax.tree.leaves(variables["alpha"])] == [(7,)] * 15
    convs = 9 * 32 + 15 * (9 + 25 + 9 + 25) * 32 * 32
    encoder = 2 * 4 * 360 * ((21 * 5 * 32 + 360) + 2 * (720 + 360)) + 720 * 4
    biases = 61 * 32 + 6 * 4 * 360 + 4
    assert sum(p.size for p in jax.tree.leaves(variables["params"])) == convs + encoder + biases
    assert task.multiplies_per_second(variables) == convs * 100 * 83 + encoder * 25


@pytest.mark.parametrize(("preset", "channels"), [("paper", 128), ("paper_large", 512)])
def test_the_papers_vggs_have_six_convolutions_at_the_cells_frame_rate(preset, channels):
    task = CtcTask.from_config(read_config(f"vgg_asr:{preset}"), {"x": "abc"})
    variables = jax.eval_shape(task.init, jax.random.key(0))
    kernels = [
        layer["conv"]["kernel"].shape for layer in variables["params"].values() if "conv" in layer
    ]
    assert kernels == [(3, 3, 1, channels)] + [(3, 3, channels, channels)] * 5
    assert task.network.pools == ((2, 2), (2, 2)) and "alpha" not in variables
    for name in "default", "paper":
        tasks = (
            CtcTask.from_config(read_config(f"{c}_asr:{name}"), {"x": "a"})
            for c in ("vgg", "darts")
        )
        assert len({task.samples_per_frame for task in tasks}) == 1


@jax.default_matmul_precision("highest")
def test_a_language_trains_only_its_own_head(task, rng):
    variables = random_variables(task.init, rng)
    audio = pad_rows([rng.normal(size=5000)], (1, 5000), np.float32)
    batch = Batch(
        np.zeros(1, int),
        *audio,
        np.ones(1, int),
        *pad_rows([(3, 1)], (1, 2), np.int32),
        np.zeros(1, int),
    )

    def loss(heads):
        changed = variables | {"params": variables["params"] | heads}
        return task.loss(changed, batch, jax.random.key(0))[0]

    heads = {name: variables["params"][name] for name in ("head_one", "head_two")}
    gradient = jax.jit(jax.grad(loss))(heads)
    assert gradient["head_one"]["bias"].all() and not gradient["head_two"]["kernel"].any()
    # The sum is zero only if none of the softmax leaks to the wider head's spare classes.
    assert gradient["head_one"]["bias"].sum() == pytest.approx(0, abs=1e-5)
