"""Detects keywords with an exported model, onnxruntime and NumPy alone.

    arecord -f S16_LE -r 16000 -t raw | python onnx_detector.py detector.onnx

The input is 16-bit mono PCM at the model's sample rate. The events are those of `kws-jax detect`.
"""

import collections
import json
import sys
from collections.abc import Iterator

import numpy as np
import onnxruntime

session = onnxruntime.InferenceSession(sys.argv[1])
about = {k: json.loads(v) for k, v in session.get_modelmeta().custom_metadata_map.items()}
labels, hop = about["labels"], about["hop_samples"]
keywords = [index for index, label in enumerate(labels) if label not in ("_unknown_", "_silence_")]
window = np.zeros(about["window_samples"], np.float32)
recent = collections.deque(maxlen=about["smoothing_windows"])


def hops() -> Iterator[tuple[np.ndarray, int]]:
    """Each hop, and the samples heard so far. Silence at the end lets a last word be heard out."""
    heard = 0
    while len(pcm := np.frombuffer(sys.stdin.buffer.read(2 * hop), "<i2") / 32768) == hop:
        yield pcm, (heard := heard + hop)
    rest = np.pad(pcm, (0, len(window) // 2))
    for end in range(hop, len(rest) + 1, hop):
        yield rest[end - hop : end], heard + len(pcm)


ready = 0
for index, (samples, heard) in enumerate(hops()):
    window = np.concatenate([window[hop:], samples], dtype=np.float32)
    recent.append(session.run(None, {"samples": window[None]})[0][0, keywords])
    scores = np.sum(recent, 0) / recent.maxlen
    if scores.max() >= about["threshold"] and index * hop >= ready:
        ready = index * hop + about["cooldown_samples"]
        word = labels[keywords[scores.argmax()]]
        print(f"{heard / about['sample_rate']:.2f}\t{word}\t{scores.max():.3f}", flush=True)
