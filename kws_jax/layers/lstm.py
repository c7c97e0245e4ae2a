"""A bidirectional LSTM that keeps all but one small product out of the time loop."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax

# By default a float32 product rounds its operands to TF32 on a GPU, and to bfloat16 on a TPU.
_FULL_PRECISION = lax.Precision.HIGHEST
_Pair = tuple[jax.Array, jax.Array]
_Saved = tuple[jax.Array, jax.Array, jax.Array, jax.Array, jax.Array]


def _advance(gates: jax.Array, cell: jax.Array, keep: jax.Array) -> _Pair:
    """The next (hidden, cell), from gates in the order input, forget, candidate, output."""
    write, forget, candidate, read = jnp.split(gates, 4, -1)
    cell = keep * (nn.sigmoid(forget) * cell + nn.sigmoid(write) * jnp.tanh(candidate))
    return nn.sigmoid(read) * jnp.tanh(cell), cell


@functools.partial(jax.custom_vjp, nondiff_argnums=(3,))
def recur(inputs: jax.Array, kernel: jax.Array, keep: jax.Array, reverse: bool) -> jax.Array:
    """Hidden states [time, batch, cells] from projected inputs [time, batch, 4 cells].

    The state is zero wherever `keep` [time, batch, 1] is, so a reverse pass starts afresh at each
    utterance's last real frame.
    """
    return _recur_forward(inputs, kernel, keep, reverse)[0]


def _recur_forward(
    inputs: jax.Array, kernel: jax.Array, keep: jax.Array, reverse: bool
) -> tuple[jax.Array, _Saved]:
    def step(state: _Pair, frame: _Pair) -> tuple[_Pair, tuple[jax.Array, jax.Array, jax.Array]]:
        gates = frame[0] + jnp.matmul(state[0], kernel, precision=_FULL_PRECISION)
        hidden, cell = _advance(gates, state[1], frame[1])
        return (hidden, cell), (hidden, gates, state[1])

    zeros = jnp.zeros((inputs.shape[1], kernel.shape[0]), inputs.dtype)
    _, stacked = lax.scan(step, (zeros, zeros), (inputs, keep), reverse=reverse)
    return stacked[0], (*stacked, kernel, keep)


def _recur_backward(
    reverse: bool, saved: _Saved, gradients: jax.Array
) -> tuple[jax.Array, jax.Array, None]:
    hiddens, gates, cells, kernel, keep = saved
    transposed = kernel.T

    def step(carried: _Pair, frame: tuple[jax.Array, ...]) -> tuple[_Pair, jax.Array]:
        _, pull_back = jax.vjp(_advance, *frame[1:])
        gates_gradient, cell_gradient, _ = pull_back((carried[0] + frame[0], carried[1]))
        hidden_gradient = jnp.matmul(gates_gradient, transposed, precision=_FULL_PRECISION)
        return (hidden_gradient, cell_gradient), gates_gradient

    zeros = jnp.zeros_like(gradients[0])
    frames = (gradients, gates, cells, keep)
    _, gates_gradients = lax.scan(step, (zeros, zeros), frames, reverse=not reverse)
    # Autodiff would add up a small product at every frame; one large product is much faster.
    earlier, later = slice(None, -1), slice(1, None)
    source, target = (later, earlier) if reverse else (earlier, later)
    kernel_gradient = jnp.einsum(
        "tbh,tbg->hg", hiddens[source], gates_gradients[target], precision=_FULL_PRECISION
    )
    return gates_gradients, kernel_gradient, None


recur.defvjp(_recur_forward, _recur_backward)


def _open_forget_gates(key: jax.Array, cells: int) -> jax.Array:
    return jnp.repeat(jnp.array([0.0, 1.0, 0.0, 0.0]), cells)


class BiLstm(nn.Module):
    """[batch, time, features] -> [batch, time, 2 cells], zero at padded frames."""

    cells: int

    @nn.compact
    def __call__(self, frames: jax.Array, mask: jax.Array) -> jax.Array:
        init = nn.initializers.variance_scaling(1.0, "fan_in", "uniform")
        frames, keep = frames.swapaxes(0, 1), mask.swapaxes(0, 1).astype(frames.dtype)
        directions = []
        for name, reverse in ("forward", False), ("backward", True):
            projection = self.param(f"{name}_input", init, (frames.shape[-1], 4 * self.cells))
            kernel = self.param(f"{name}_recurrent", init, (self.cells, 4 * self.cells))
            bias = self.param(f"{name}_bias", _open_forget_gates, self.cells)
            # The bias promotes the recurrence to its own precision, or rounding would build up.
            inputs = frames @ projection.astype(frames.dtype) + bias
            directions.append(recur(inputs, kernel, keep, reverse))
        return jnp.concatenate(directions, -1).swapaxes(0, 1).astype(frames.dtype)
