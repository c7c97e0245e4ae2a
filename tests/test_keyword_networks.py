"""The keyword networks, against the papers' descriptions written in plain Flax."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from conftest import RATE, random_variables

from kws_jax.config_file import read_config
from kws_jax.data.batch import Batch, Example, pad_rows
from kws_jax.data.clips import Clip
from kws_jax.data.sampler import Sampler
from kws_jax.models.bcresnet import BcResNet
from kws_jax.models.cnn import Cnn
from kws_jax.models.resnet import ResNet
from kws_jax.tasks.keywords import KeywordTask
from kws_jax.training.optimizers import make_optimizers
from kws_jax.training.stored_features import StoredFeatures


def make_task(reference, classes, overrides=None, seconds=1):
    words = [f"word{index}" for index in range(classes)]
    return KeywordTask.from_config(read_config(reference, overrides), words, seconds)


def size(task):
    variables = jax.eval_shape(task.init, jax.random.key(0))
    params = sum(leaf.size for leaf in jax.tree.leaves(variables["params"]))
    return params, task.multiplies_per_second(variables)


def test_the_cnn_has_the_published_size():
    convs = 9 * 32 * (87 * 96 + 32 * (43 * 48 + 21 * 24 + 10 * 12))
    assert size(make_task("cnn_kws:paper", 30)) == (155_006, convs + 960 * 128 + 128 * 30)
    stft = make_task("cnn_kws:paper", 30, {"features.representation": "stft_db"})
    assert round(size(stft)[0], -4) == 1_340_000


@pytest.mark.parametrize(
    ("preset", "thousands"), [("paper", 9.2), ("paper_3", 54.2), ("paper_8", 321.1)]
)
def test_bcresnet_has_the_published_sizes(preset, thousands):
    assert round(size(make_task(f"bcresnet_kws:{preset}", 12))[0] / 1000, 1) == thousands


def test_the_default_bcresnet_stays_small_for_forty_words():
    assert size(make_task("bcresnet_kws", 40))[0] <= 60_000


def plain_norm(variables, path, maps, groups=1, epsilon=1e-5):
    own = variables
    for name in path:
        own = {collection: tree[name] for collection, tree in own.items()}
    as_channels = jnp.concatenate(jnp.split(maps, groups, 2), -1)
    normalised = nn.BatchNorm(True, epsilon=epsilon).apply(own, as_channels)
    return jnp.concatenate(jnp.split(normalised, groups, -1), 2)


def plain_conv(params, maps, **options):
    *shape, inputs, outputs = params["kernel"].shape
    groups, use_bias = maps.shape[-1] // inputs, "bias" in params
    conv = nn.Conv(outputs, shape, feature_group_count=groups, use_bias=use_bias, **options)
    return conv.apply({"params": params}, maps)


def plain_cnn(variables, maps):
    params = variables["params"]
    for stage in range(4):
        maps = nn.max_pool(plain_conv(params[f"conv_{stage}"], maps), (2, 2), (2, 2))
        maps = nn.elu(maps) if stage else plain_norm(variables, ["norm"], nn.relu(maps), 1, 1e-3)
    hidden = maps.reshape(len(maps), -1) @ params["hidden"]["kernel"] + params["hidden"]["bias"]
    return nn.elu(hidden) @ params["head"]["kernel"] + params["head"]["bias"]


def plain_bcresnet(variables, maps):
    params = variables["params"]
    maps = plain_conv(params["stem"]["conv"], maps, strides=(1, 2), padding=2)
    maps = nn.relu(plain_norm(variables, ["stem", "norm"], maps))
    for stage, blocks in enumerate([2, 2, 4, 4]):
        for index in range(blocks):
            name = f"block_{stage}_{index}"
            block, shortcut = params[name], maps
            if index == 0:
                maps, shortcut = plain_conv(block["transition"]["conv"], maps), 0
                maps = nn.relu(plain_norm(variables, [name, "transition", "norm"], maps))
            strides = (1, 2 if index == 0 and stage in (1, 2) else 1)
            y = plain_conv(block["frequency"], maps, strides=strides, padding=(0, 1))
            y = plain_norm(variables, [name, "frequency_norm"], y, groups=5)
            z = plain_conv(block["time"], y.mean(2, keepdims=True), kernel_dilation=2**stage)
            z = plain_conv(block["mix"], nn.silu(plain_norm(variables, [name, "time_norm"], z)))
            maps = nn.relu(y + z + shortcut)
    maps = plain_conv(params["widen"]["conv"], plain_conv(params["collapse"], maps, padding=(2, 0)))
    pooled = nn.relu(plain_norm(variables, ["widen", "norm"], maps)).mean((1, 2))
    return pooled @ params["head"]["kernel"] + params["head"]["bias"]


def plain_resnet(variables, maps):
    params = variables["params"]

    def layer(depth, maps, **options):
        filtered = plain_conv(params[f"conv_{depth}"], maps, **options)
        return plain_norm(variables, [f"norm_{depth}"], filtered)

    maps = nn.relu(layer(0, maps, strides=2, padding=2))
    for depth, strides in (1, (1, 2)), (3, 2):
        maps = nn.relu(layer(depth, maps, strides=strides, padding=1))
        maps = nn.relu(maps + layer(depth + 1, maps))
    maps = nn.relu(layer(5, maps.reshape(*maps.shape[:2], 1, -1)))
    for depth, dilation in enumerate([1, 2, 4, 8], 6):
        maps = nn.relu(maps + layer(depth, maps, kernel_dilation=dilation))
    return maps.mean((1, 2)) @ params["head"]["kernel"] + params["head"]["bias"]


@pytest.mark.parametrize(
    ("network", "plain"),
    [
        (Cnn(5, 0.5, 0.6), plain_cnn),
        (BcResNet(5, 1.5, 0.1), plain_bcresnet),
        (ResNet(5, 32, 0.1), plain_resnet),
    ],
)
@jax.default_matmul_precision("highest")
def test_networks_compute_what_their_papers_describe(network, plain, rng):
    features, real = rng.normal(size=(2, 21, 40)).astype(np.float32), np.ones(2, bool)
    variables = jax.jit(network.init)(jax.random.key(0, impl="rbg"), features, real)
    variables = jax.tree.map(lambda x: 2 * np.array(x) + rng.uniform(0, 0.1, x.shape), variables)
    expected = jax.jit(plain)(variables, features[..., None])
    assert not np.allclose(expected[0], expected[1], rtol=1e-3)
    np.testing.assert_allclose(
        jax.jit(network.apply)(variables, features, real), expected, rtol=1e-4, atol=1e-4
    )


@pytest.mark.parametrize(
    ("reference", "overrides"),
    [
        ("cnn_kws", {}),
        ("bcresnet_kws", {"model.tau": "0.5"}),
        ("resnet_kws", {"model.channels": "4"}),
        ("cnn_kws", {"model.name": "bilstm"}),
    ],
    ids=["cnn", "bcresnet", "resnet", "bilstm"],
)
@jax.default_matmul_precision("highest")
def test_empty_rows_and_row_order_reach_neither_the_loss_nor_the_statistics(
    reference, overrides, rng
):
    task = make_task(reference, 3, overrides, seconds=0.25)
    variables = random_variables(task.init, rng)
    audio, noise = [rng.normal(size=n) for n in (4000, 1, 2561)], rng.normal(size=RATE)
    loss = jax.jit(task.loss)

    def outcome(order, rows, seed=0):
        batch = Batch(
            np.pad(order, (0, rows - 3)),
            *pad_rows([audio[i] for i in order], (rows, 4000), np.float32),
            np.zeros(rows, int),
            *pad_rows([[i] for i in order], (rows, 1), np.int32),
            np.zeros(rows, int),
        )
        return jax.tree.leaves(loss(variables, batch, jax.random.key(seed), noise))

    tight = outcome([0, 1, 2], 3)
    for actual, expected in zip(outcome([2, 0, 1], 5), tight, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-4)
    assert outcome([0, 1, 2], 3, seed=1)[0] != tight[0]


def test_the_papers_adadelta_takes_the_steps_worked_out_by_hand():
    optimizer = make_optimizers(read_config("cnn_kws:paper"), 10).weights
    weight = jnp.array(7.0)
    state, squares, deltas = optimizer.init(weight), 0.0, 0.0
    for gradient in 30.0, -0.001, 2.0:
        squares = 0.95 * squares + 0.05 * gradient**2
        expected = -gradient * np.sqrt((deltas + 1e-7) / (squares + 1e-7))
        deltas = 0.95 * deltas + 0.05 * expected**2
        update, state = optimizer.update(jnp.array(gradient), state, weight)
        assert update == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("room", [0, 2, 9])
def test_stored_features_give_the_loss_that_the_audio_gives(room, rng, monkeypatch):
    task = make_task("cnn_kws:paper", 3, seconds=0.25)
    assert not task.front_end.augments and make_task("cnn_kws", 3).front_end.augments
    clips = [Clip(None, n, rng.normal(size=n).astype("f")) for n in (11025, 1, 5000)]
    examples = [Example(index, clip, (index,)) for index, clip in enumerate(clips)]
    shapes = {"batch_size": 4, "lengths": [11025], "devices": 1}
    draw = Sampler(examples, **shapes, held_out_share=0, seed=0).draw(0)
    stored = StoredFeatures(task.front_end, room * 22 * 96 * 4)
    batches = [draw.load(pytest.fail, own)[0] for own in (None, stored)]

    reads = []
    monkeypatch.setattr(Clip, "read", lambda clip: reads.append(clip) or clip.samples())
    np.testing.assert_array_equal(draw.load(pytest.fail, stored)[0].samples, batches[1].samples)
    assert len(reads) == max(3 - room, 0)
    if room == 2:
        variables, loss = random_variables(task.init, rng), jax.jit(task.loss)
        found = [loss(variables, own, jax.random.key(0), np.zeros(RATE))[0] for own in batches]
        np.testing.assert_allclose(*found, rtol=1e-4)
