"""DC offset removal, for NumPy arrays and inside jitted functions alike."""

from typing import Any

import numpy as np

_BLOCK_SAMPLES = 320
# Lower bound of a block's variance, relative to the waveform's: 60 dB.
_MIN_RELATIVE_VARIANCE = 1e-6
_EPSILON = 1e-20


def has_offset_block(samples: np.ndarray) -> bool:
    """Returns whether any block's squared mean exceeds its variance.

    If none does, `remove_dc_offset` returns `samples` unchanged, and this is far cheaper to test.
    """
    blocks = samples[: len(samples) - len(samples) % _BLOCK_SAMPLES].reshape(-1, _BLOCK_SAMPLES)
    return bool((2 * blocks.sum(-1) ** 2 > _BLOCK_SAMPLES * np.vecdot(blocks, blocks)).any())


def remove_dc_offset(waveforms: Any) -> Any:
    """Subtracts each waveform's DC offset, if its magnitude exceeds the noise floor's RMS.

    The offset is the inverse-variance weighted mean of the block means, so it is measured in the
    pauses. The plain mean also includes a residue of the speech, and subtracting that would add an
    offset to the pauses. Leading and trailing zeros are padding: they are ignored and stay zero.

    Args:
        waveforms: NumPy or JAX array of shape [..., samples].

    Returns:
        An array of the same type and shape. A waveform without such an offset is bit-identical.
    """
    xp = waveforms.__array_namespace__()
    *batch_shape, length = waveforms.shape
    block_count = (length + _BLOCK_SAMPLES - 1) // _BLOCK_SAMPLES
    indices, is_nonzero = xp.arange(length, dtype=xp.int32), waveforms != 0
    first_index = xp.where(is_nonzero, indices, length).min(-1, keepdims=True)
    last_index = xp.where(is_nonzero, indices, -1).max(-1, keepdims=True)

    padding = [(0, 0)] * len(batch_shape) + [(0, block_count * _BLOCK_SAMPLES - length)]
    blocks = xp.pad(waveforms, padding).reshape(*batch_shape, block_count, _BLOCK_SAMPLES)
    starts = xp.arange(block_count, dtype=xp.int32) * _BLOCK_SAMPLES
    block_mask = (starts >= first_index) & (starts + _BLOCK_SAMPLES - 1 <= last_index)
    means = blocks.mean(-1)
    variances = xp.square(blocks - means[..., None]).mean(-1)

    def average(values: Any, weights: Any) -> Any:
        total_weight = weights.sum(-1, keepdims=True)
        return (weights * values).sum(-1, keepdims=True) / xp.maximum(total_weight, _EPSILON)

    weights = block_mask.astype(waveforms.dtype)
    variances = variances + _MIN_RELATIVE_VARIANCE * average(variances, weights) + _EPSILON
    weights = weights / variances
    offset = average(means, weights)
    noise_power = average(variances + xp.square(means - offset), weights)
    is_shifted = (
        (xp.square(offset) > noise_power) & (indices >= first_index) & (indices <= last_index)
    )
    return xp.where(is_shifted, waveforms - offset, waveforms)
