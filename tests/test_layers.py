"""Each tuned layer against the plain one, in value, gradient and Hessian-vector product."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from kws_jax.layers.bands import band_mean, to_every_band
from kws_jax.layers.convolution import convolve, standard_convolution
from kws_jax.layers.depthwise import DepthwiseCollapse, DepthwiseConv
from kws_jax.layers.dropout import dropout
from kws_jax.layers.fusion import materialise
from kws_jax.layers.lstm import BiLstm
from kws_jax.layers.masking import frame_mask
from kws_jax.layers.normalisation import MaskedBatchNorm
from kws_jax.layers.pooled_convolution import PooledConv
from kws_jax.layers.pooling import average_pool_3x3, downsample_by_max, max_pool_3x3
from kws_jax.layers.winograd import shared_transforms, winograd_convolution

COUNTS = np.array([9, 4, 1])


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64():
        yield


def assert_same_derivatives(tuned, plain, inputs, rng):
    direction = jax.tree.map(lambda x: rng.normal(size=x.shape), inputs)

    def derivatives(layer):
        def loss(inputs):
            output = layer(*inputs)
            return jnp.sin(output + jnp.arange(output.size).reshape(output.shape)).sum()

        return jax.jit(lambda x: (layer(*x), jax.jvp(jax.grad(loss), (x,), (direction,))))(inputs)

    ours = jax.tree.leaves(derivatives(tuned))
    with jax.default_device(jax.devices("cpu")[0]):  # A GPU rounds a plain max pool's tangents.
        theirs = jax.tree.leaves(derivatives(plain))
    for actual, expected in zip(ours, theirs, strict=True):
        assert np.any(expected)
        np.testing.assert_allclose(actual, expected, rtol=1e-7, atol=1e-9)


def each_alone(layer):
    """Applies `layer` to each utterance without its padding."""

    def padded(maps):
        frames = layer(maps).shape[1]
        rows = [layer(maps[row : row + 1, :count]) for row, count in enumerate(COUNTS)]
        return jnp.concatenate(
            [jnp.pad(row, [(0, 0), (0, frames - row.shape[1]), (0, 0), (0, 0)]) for row in rows]
        )

    return padded


def plain_max_downsample(maps):
    padding = [(0, -maps.shape[1] % 4), (0, -maps.shape[2] % 2)]
    return nn.max_pool(maps, (4, 2), (4, 2), padding)


@pytest.mark.parametrize(
    ("tuned", "plain"),
    [
        (average_pool_3x3, lambda x: nn.avg_pool(x, (3, 3), None, "SAME", count_include_pad=False)),
        (max_pool_3x3, lambda x: nn.max_pool(x, (3, 3), padding="SAME")),
        (lambda maps, mask: downsample_by_max(maps, mask, (4, 2)), plain_max_downsample),
        (lambda maps, mask: materialise(maps), lambda x: x),
    ],
    ids=["average", "max", "downsample", "materialise"],
)
def test_pooling_matches_flax_on_each_utterance_alone(tuned, plain, rng):
    maps = rng.normal(-1, 1, size=(3, 9, 5, 2))  # Mostly negative, so zero padding would win.
    mask = frame_mask(COUNTS, maps)
    assert_same_derivatives(lambda x: tuned(x * mask, mask), each_alone(plain), (maps,), rng)


def test_max_pool_gives_a_tie_to_one_element():
    maps, mask = jnp.ones((1, 4, 5, 1)), jnp.ones((1, 4, 1, 1), bool)
    assert jax.grad(lambda x: max_pool_3x3(x, mask).sum())(maps).sum() == maps.size


@pytest.mark.parametrize(
    ("inputs", "size", "strides", "dilation"),
    [
        (1, 3, (1, 1), 1),
        (1, 3, (3, 2), 1),
        (1, 5, (2, 1), 2),
        (3, 5, (1, 2), 2),
        (3, 1, (1, 1), 1),
        (3, 3, (1, 1), 1),
        (2, 5, (1, 1), 2),
    ],
)
def test_convolution_matches_a_subsampled_plain_one(inputs, size, strides, dilation, rng):
    def plain(maps, kernel):
        layout = ("NHWC", "HWIO", "NHWC")
        full = lax.conv_general_dilated(maps, kernel, (1, 1), "SAME", None, (dilation,) * 2, layout)
        return full[:, :: strides[0], :: strides[1]]

    arrays = rng.normal(size=(2, 10, 7, inputs)), rng.normal(size=(size, size, inputs, 4))
    assert_same_derivatives(lambda x, k: convolve(x, k, strides, dilation), plain, arrays, rng)


@pytest.mark.parametrize(("frames", "bands"), [(9, 8), (2, 11), (12, 11)])
def test_winograd_matches_plain_convolutions_that_share_their_input(frames, bands, rng):
    kinds = (3, 1), (3, 1), (3, 2), (5, 1), (5, 2)

    def each(layer):
        @shared_transforms()
        def outputs(maps, kernels):
            pairs = zip(kernels, kinds, strict=True)
            found = [layer(maps, kernel, dilation=dilation) for kernel, (_, dilation) in pairs]
            return jnp.concatenate([*found, layer(-maps, kernels[0], dilation=1)], -1)

        return outputs

    kernels = [rng.normal(size=(size, size, 3, 2)) for size, _ in kinds]
    arrays = rng.normal(size=(2, frames, bands, 3)), kernels
    assert_same_derivatives(each(winograd_convolution), each(standard_convolution), arrays, rng)


def grouped_conv(size, **options):
    return nn.Conv(4, size, feature_group_count=4, use_bias=False, **options).apply


def conv_then_pool(variables, maps):
    return nn.max_pool(nn.Conv(3, (3, 3)).apply(variables, maps), (2, 2), (2, 2))


@pytest.mark.parametrize(
    ("tuned", "plain", "channels"),
    [
        (DepthwiseConv((1, 3), (1, 2)), grouped_conv((1, 3), strides=(1, 2), padding=(0, 1)), 4),
        (DepthwiseConv((3, 1), dilation=4), grouped_conv((3, 1), kernel_dilation=4), 4),
        (DepthwiseCollapse(5), grouped_conv((5, 7), padding=(2, 0)), 4),
        (PooledConv(3, nn.initializers.zeros), conv_then_pool, 1),
        (PooledConv(3, nn.initializers.zeros), conv_then_pool, 2),
    ],
)
def test_keyword_layers_match_flax(tuned, plain, channels, rng):
    maps = rng.normal(size=(2, 9, 7, channels))
    shapes = jax.eval_shape(tuned.init, jax.random.key(0), maps)
    variables = jax.tree.map(lambda shape: rng.normal(size=shape.shape), shapes)
    assert_same_derivatives(tuned.apply, plain, (variables, maps), rng)


@pytest.mark.parametrize("groups", [1, 3])
def test_sub_spectral_norm_is_a_batch_norm_for_each_group_of_bands(groups, rng):
    maps, real = rng.normal(2, 3, size=(4, 5, 6, 2)), np.arange(4).reshape(4, 1, 1, 1) < 3
    statistics = {"batch_stats": {"mean": np.zeros(2 * groups), "var": np.ones(2 * groups)}}
    params = {"scale": rng.normal(size=2 * groups), "bias": rng.normal(size=2 * groups)}

    def tuned(params, maps):
        norm = MaskedBatchNorm(learned=True, band_groups=groups)
        return norm.apply(statistics | {"params": params}, maps, real, True, mutable=True)[0][:3]

    def plain(params, maps):
        as_channels = jnp.concatenate(jnp.split(maps[:3], groups, 2), -1)
        output, _ = nn.BatchNorm(False).apply(
            statistics | {"params": params}, as_channels, mutable=True
        )
        return jnp.concatenate(jnp.split(output, groups, -1), 2)

    assert_same_derivatives(tuned, plain, (params, maps), rng)


@pytest.mark.parametrize("train", [True, False])
def test_batch_norm_matches_flax(train, rng):
    maps = rng.normal(2, 3, size=(3, 9, 5, 2))
    mask = frame_mask(COUNTS, maps)
    start = {"batch_stats": {"mean": rng.normal(size=2), "var": rng.uniform(1, 2, size=2)}}
    reference = nn.BatchNorm(not train, momentum=0.9, use_bias=False, use_scale=False)

    def tuned(x, gain):
        return MaskedBatchNorm().apply(start, x, mask, train, gain, mutable=True)

    def plain(x, gain):
        output, statistics = reference.apply(start, x, mask=mask, mutable=True)
        return gain * output, statistics

    inputs = (maps, np.array(0.3))
    assert_same_derivatives(
        lambda *a: tuned(*a)[0] * mask, lambda *a: plain(*a)[0] * mask, inputs, rng
    )
    jax.tree.map(np.testing.assert_allclose, tuned(*inputs)[1], plain(*inputs)[1])


def test_bilstm_matches_flax(rng):
    frames = rng.normal(size=(3, 9, 4))
    mask = frame_mask(COUNTS, frames)
    shapes = jax.eval_shape(BiLstm(5).init, jax.random.key(0), frames, mask)["params"]
    params = jax.tree.map(lambda shape: rng.normal(0, 0.5, shape.shape), shapes)

    def plain(params, frames):
        outputs = []
        for name in "forward", "backward":
            parts = (
                jnp.split(params[f"{name}_{p}"], 4, -1) for p in ("input", "recurrent", "bias")
            )
            cell = {}
            for gate, projection, kernel, bias in zip("ifgo", *parts, strict=True):
                cell[f"i{gate}"] = {"kernel": projection}
                cell[f"h{gate}"] = {"kernel": kernel, "bias": bias}
            rnn = nn.RNN(
                nn.LSTMCell(5, param_dtype=float), reverse=name == "backward", keep_order=True
            )
            outputs.append(rnn.apply({"params": {"cell": cell}}, frames, seq_lengths=COUNTS))
        return jnp.concatenate(outputs, -1) * mask

    def tuned(params, frames):
        return BiLstm(5).apply({"params": params}, frames, mask)

    assert_same_derivatives(tuned, plain, (params, frames), rng)


def test_dropout_keeps_the_mean_and_depends_only_on_the_rows_key():
    keys = jax.random.split(jax.random.key(0), 4)
    dropped = dropout(jnp.ones((4, 200, 101)), 0.25, keys)
    assert np.mean(dropped == 0) == pytest.approx(0.25, abs=0.01)
    assert dropped.mean() == pytest.approx(1, abs=0.01)
    assert not np.array_equal(dropped[0], dropped[1])
    np.testing.assert_array_equal(
        dropout(jnp.ones((1, 50, 101)), 0.25, keys[2:3])[0], dropped[2, :50]
    )


@pytest.mark.parametrize("taps", [3, 5])
@jax.default_matmul_precision("highest")
def test_winograd_rounds_little_in_float32(taps, rng):
    maps, kernel = rng.normal(size=(4, 24, 12, 32)), rng.normal(size=(taps, taps, 32, 32))
    exact = standard_convolution(maps, kernel)
    found = jax.jit(convolve)(maps.astype("f"), kernel.astype("f"))
    assert 0 < np.std(found - exact) < 3e-5 * np.std(exact)


def test_band_sums_match_a_plain_mean_and_broadcast(rng):
    def tuned(maps):
        return maps * to_every_band(jnp.tanh(band_mean(maps)), 5)

    def plain(maps):
        return maps * jnp.tanh(maps.mean(2, keepdims=True))

    assert_same_derivatives(tuned, plain, [rng.normal(size=(2, 3, 5, 4))], rng)
