"""ONNX models, in float32 and int8, through onnxruntime."""

import json
import logging
import tempfile
import types
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnxruntime import quantization

from kws_jax.inference.export.operators import EXACT
from kws_jax.inference.export.signature import Signature
from kws_jax.inference.export.translation import to_onnx

_CPU = ["CPUExecutionProvider"]
_QUANTISED = ["Conv", "MatMul", "Gemm"]


def _options() -> onnxruntime.SessionOptions:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    return options


def float_model(signature: Signature) -> bytes:
    """With its transposes cancelled and BatchNorm folded in, but only standard operators."""
    with tempfile.TemporaryDirectory() as scratch:
        options = _options()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = tidied = f"{scratch}/tidied.onnx"
        model = to_onnx(signature.function, signature.shape).SerializeToString()
        # Folding would store the Fourier transform's matrices, which outweigh a keyword model.
        onnxruntime.InferenceSession(model, options, _CPU, disabled_optimizers=["ConstantFolding"])
        return Path(tidied).read_bytes()


def int8_model(model: bytes, calibration: Iterable[np.ndarray]) -> bytes:
    """The front end stays in float32."""
    parsed, batches = onnx.load_from_string(model), ({"samples": own} for own in calibration)
    exact = [node.name for node in parsed.graph.node if node.name.startswith(EXACT)]
    logging.disable(logging.WARNING)  # It advises the tidying that `float_model` has done.
    try:
        with tempfile.TemporaryDirectory() as scratch:
            quantization.quantize_static(
                parsed,
                quantised := Path(scratch, "int8.onnx"),
                types.SimpleNamespace(get_next=lambda: next(batches, None)),
                op_types_to_quantize=_QUANTISED,
                nodes_to_exclude=exact,
                per_channel=True,
                # With all 8 bits of the weights, sums overflow on an x86 that lacks VNNI.
                reduce_range=True,
                extra_options={
                    # Normalisation follows, and would magnify the rounding of quiet channels.
                    "OpTypesToExcludeOutputQuantization": _QUANTISED,
                    "CalibMovingAverage": True,  # One loud batch must not set a range.
                    "CalibMovingAverageConstant": 0.1,
                },
            )
            return quantised.read_bytes()
    finally:
        logging.disable(logging.NOTSET)


def with_metadata(model: bytes, metadata: dict[str, Any]) -> bytes:
    parsed = onnx.load_from_string(model)
    del parsed.graph.value_info[:]  # A runtime works the shapes out again.
    standard = [opset for opset in parsed.opset_import if not opset.domain]
    del parsed.opset_import[:]
    parsed.opset_import.extend(standard)
    onnx.helper.set_model_props(parsed, {key: json.dumps(own) for key, own in metadata.items()})
    onnx.checker.check_model(parsed)
    return parsed.SerializeToString()


def runner(model: bytes) -> Callable[[np.ndarray], np.ndarray]:
    session = onnxruntime.InferenceSession(model, _options(), _CPU)
    return lambda samples: session.run(None, {"samples": samples})[0]
