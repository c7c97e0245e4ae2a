"""bfloat16 activations, with everything that is stored or summed up in float32."""

import re
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from conftest import TINY, write_beep_corpus, write_words
from jax.extend.core import jaxprs_in_params
from jax.flatten_util import ravel_pytree
from processes import flags

from kws_jax import cli
from kws_jax.config_file import read_config
from kws_jax.experiments.preparation import prepare, search_mode
from kws_jax.inference import windows
from kws_jax.layers.lstm import recur
from kws_jax.tasks.ctc import row_losses
from kws_jax.training import evaluation
from kws_jax.training.loop import Loop
from kws_jax.training.optimizers import make_optimizers
from kws_jax.training.runtime import training_dtype
from kws_jax.training.step import initial_state, make_step


def equations(jaxpr):
    for equation in jaxpr.eqns:
        yield equation
        for inner in jaxprs_in_params(equation.params):
            yield from equations(inner)


def list_product_precisions(traced):
    """Returns the set of precisions of float32 products and convolutions, on a GPU and a TPU.

    DEFAULT rounds the operands to TF32 or bfloat16. A CPU ignores it, so this reads the lowering.
    """
    precisions = set()
    for line in traced.lower(lowering_platforms=("cuda", "tpu")).as_text().splitlines():
        if re.search(r"stablehlo\.(dot_general|convolution).*f32>\) ->", line):
            precisions.update(re.findall(r"DEFAULT|HIGHEST|HIGH", line) or ["DEFAULT"])
    return precisions


def prepared(name, changes, folder):
    corpus = write_words(folder, ["ab", "ba"]) if "kws" in name else write_beep_corpus(folder)
    changes = changes | {"data.path": corpus}
    data = prepare(read_config(name, {key: str(value) for key, value in changes.items()}), None)
    return data, data.sampler.draw(0).load(pytest.fail)


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("darts_asr", TINY | {"search.mode": "second_order", "train.rematerialise": True}),
        ("vgg_asr", {}),
        ("cnn_kws", {}),
        ("bcresnet_kws", {"model.tau": 1}),
        ("darts_kws", {"model.cell_pools": ((1, 1), (2, 2)), "search.mode": "joint"}),
    ],
)
def test_maps_are_convolved_in_bfloat16_and_the_state_stays_float32(name, changes, tmp_path):
    data, batches = prepared(name, changes, tmp_path)
    config, task = data.record.config, data.task
    optimizers = make_optimizers(config, 10)
    state = jax.eval_shape(lambda: initial_state(task.init(jax.random.key(0)), optimizers, 0))
    loss = task.training_loss(data.corpus, jnp.bfloat16)
    traced = make_step(loss, optimizers, search_mode(config, task)).trace(state, *batches)
    after, metrics = traced.out_info
    assert jax.tree.map(lambda a: a.dtype, after) == jax.tree.map(lambda a: a.dtype, state)
    assert metrics["loss"].dtype == jnp.float32
    on_maps = [
        equation.invars[0].aval.dtype
        for equation in equations(traced.jaxpr.jaxpr)
        if equation.primitive.name in ("conv_general_dilated", "dot_general")
        and equation.invars[0].aval.ndim == 4
    ]
    assert on_maps and set(on_maps) == {jnp.dtype(jnp.bfloat16)}


def test_bfloat16_gives_nearly_the_same_loss_and_gradient(tmp_path):
    data, (batch, _) = prepared("darts_asr", TINY | {"model.candidates": "conv_3x3,skip"}, tmp_path)
    variables = jax.jit(data.task.init)(key := jax.random.key(0, impl="rbg"))

    def both(dtype):
        loss = data.task.training_loss(data.corpus, dtype)
        value, gradient = jax.jit(jax.value_and_grad(lambda own: loss(own, batch, key)[0]))(
            variables
        )
        flat = np.asarray(ravel_pytree(gradient["params"])[0])
        return float(value), flat / np.linalg.norm(flat)

    (exact, direction), (rounded, other) = both(jnp.float32), both(jnp.bfloat16)
    assert rounded != exact and rounded == pytest.approx(exact, rel=0.01)
    assert direction @ other > 0.99


@pytest.mark.parametrize(
    ("device", "dtype"),
    [
        ({"platform": "cpu"}, "float32"),
        ({"platform": "gpu", "compute_capability": "7.5"}, "float32"),
        ({"platform": "gpu", "compute_capability": "10.0"}, "bfloat16"),
        ({"platform": "tpu"}, "bfloat16"),
    ],
)
def test_auto_is_bfloat16_where_the_device_has_it(monkeypatch, device, dtype):
    monkeypatch.setattr(jax, "local_devices", lambda: [types.SimpleNamespace(**device)])
    assert training_dtype("auto") == dtype and training_dtype("float32") == "float32"


def test_lstm_recurrence_and_its_derivatives_use_full_precision():
    def compute_loss(kernel):
        return recur(jnp.ones((5, 2, 12)), kernel, jnp.ones((5, 2, 1)), False).sum()

    def compute_derivatives(kernel):
        return jax.jvp(jax.value_and_grad(compute_loss), (kernel,), (kernel,))

    assert list_product_precisions(jax.jit(compute_derivatives).trace(jnp.eye(3, 12))) == {
        "HIGHEST"
    }
    assert list_product_precisions(jax.jit(jnp.matmul).trace(jnp.eye(3), jnp.eye(3))) == {"DEFAULT"}


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("darts_asr", TINY | {"model.candidates": "conv_3x3,skip"}),
        ("resnet_kws", {"model.channels": 4}),
    ],
)
def test_float32_training_and_evaluation_use_full_precision(name, changes, tmp_path, monkeypatch):
    data, (batch, _) = prepared(name, changes, tmp_path / "corpus")
    variables = jax.eval_shape(data.task.init, jax.random.key(0))
    inference = evaluation._logits.trace(data.task, variables, batch.samples, batch.sample_counts)
    assert list_product_precisions(inference) == {"HIGHEST"}

    steps = []

    def trace_and_stop(loop, state, *_):
        steps.append(loop.trace_step(state, 0))
        raise KeyboardInterrupt

    monkeypatch.setattr(Loop, "run", trace_and_stop)
    changes = changes | {"data.path": tmp_path / "corpus", "train.precision": "float32"}
    cli.main(["train", f"--workdir={tmp_path / 'run'}", *flags(name, changes)])
    assert [list_product_precisions(step) for step in steps] == [{"HIGHEST"}]


def test_ctc_loss_and_its_gradient_use_full_precision():
    def compute_loss(logits):
        return row_losses(logits, jnp.array([5]), jnp.array([[1, 2]]), jnp.array([2])).sum()

    traced = jax.jit(jax.value_and_grad(compute_loss)).trace(jnp.zeros((1, 5, 3)))
    assert list_product_precisions(traced) == {"HIGHEST"}


def test_window_scoring_uses_full_precision(tmp_path):
    task = prepared("resnet_kws", {"model.channels": 4}, tmp_path)[0].task
    variables = jax.eval_shape(task.init, jax.random.key(0))
    samples = jnp.zeros(2 * task.front_end.window_samples)
    traced = windows._scored.trace(task, 2, variables, samples, 160, 2)
    assert list_product_precisions(traced) == {"HIGHEST"}
