"""Writes audio in the containers and codecs that soundfile cannot write."""

import av
import numpy as np


def encode_audio(path, samples, rate, codec, container_format=None, options=None):
    """Encodes mono float `samples` to `path`. `options` go to the muxer."""
    pcm = np.round(samples * 2**15).astype(np.int16)[None]
    with av.open(str(path), "w", container_format, container_options=options) as container:
        stream = container.add_stream(codec, rate, layout="mono", options={"strict": "-2"})
        frame = av.AudioFrame.from_ndarray(pcm, "s16", "mono")
        frame.sample_rate, frame.pts = rate, 0
        container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path
