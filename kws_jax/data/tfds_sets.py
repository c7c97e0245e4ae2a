"""Audio sets from tensorflow-datasets.

Each split is written once into the cache as FLAC files and a manifest. Buckets and exact resuming
need random access, and training then runs no TensorFlow code.
"""

import collections
import contextlib
import functools
import hashlib
import inspect
import json
import re
import shutil
import warnings
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import soundfile
from tqdm import tqdm

from kws_jax.data.cache import cached
from kws_jax.data.layouts.context import ReadContext
from kws_jax.data.layouts.registry import read_list_file
from kws_jax.data.text import listed_names
from kws_jax.data.utterance import SPLIT_OF_NAME, Listing, Utterance
from kws_jax.errors import UserError

PREFIX = "tfds:"
# No namespace: TFDS would download a community set's code, and run it.
_NAME = re.compile(r"\w+(/[\w.-]+)?(:[\d.*]+)?")
_FIELDS = {
    "text": ("text", "transcription", "transcript", "sentence"),
    "label": ("label",),
    "speaker": ("speaker_id", "client_id", "speaker"),
}
_CACHE_FORMAT = 2  # Part of the cache key: increment it when `_write_split` writes other contents.


def _import_tfds() -> Any:
    try:
        import tensorflow
        import tensorflow_datasets
    except ImportError as error:
        raise UserError(
            f"Reading {PREFIX} sets needs the tfds extra ({error.name} is missing): "
            'in the kws_jax checkout, run pip install ".[tfds]".'
        ) from error
    tensorflow.config.set_visible_devices([], "GPU")  # It would take the memory that JAX needs.
    # Looking for a set in Google's bucket can probe a cloud metadata server.
    tensorflow_datasets.core.utils.gcs_utils._is_gcs_disabled = True
    return tensorflow_datasets


@contextlib.contextmanager
def _translate_errors(name: str) -> Iterator[None]:
    """Turns any exception from a dataset builder into a one-line UserError."""
    try:
        with warnings.catch_warnings():
            # pydub warns on import even if no file needs ffmpeg.
            warnings.filterwarnings("ignore", "Couldn't find ff", RuntimeWarning)
            yield
    except Exception as error:
        cause = f"{type(error).__name__}: " + str(error).strip().partition("\n")[0]
        if re.search("'ff(mpeg|probe)'", str(error)) and not shutil.which("ffprobe"):
            cause = "it needs ffmpeg and ffprobe on the PATH for audio that is not integer WAV."
        raise UserError(f"TFDS cannot prepare {name}: {cause}") from error


def _select_features(tfds: Any, builder: Any) -> dict[str, str]:
    """Maps "audio", and each key of `_FIELDS` that the set has, to the name of its feature."""
    features = builder.info.features
    names = list(features) if isinstance(features, tfds.features.FeaturesDict) else []
    audio = next((key for key in names if isinstance(features[key], tfds.features.Audio)), None)
    selected = {
        field: key for field, keys in _FIELDS.items() for key in reversed(keys) if key in names
    }
    if not (audio and features[audio].sample_rate and selected.keys() & {"text", "label"}):
        raise UserError(
            f"{PREFIX}{builder.name} needs an Audio feature with a sample rate, and a text or a "
            f"label. It has: {', '.join(names)}."
        )
    return selected | {"audio": audio}


def _get_split_role(tfds_split: str) -> str | None:
    """Returns "train", "dev" or "test" by the first word: dev_clean and dev_other are both dev."""
    return SPLIT_OF_NAME.get(re.split("[_.-]", tfds_split)[0])


def _select_splits(name: str, available: Collection[str], requested: str) -> list[str]:
    usable = sorted(filter(_get_split_role, available))
    selected = listed_names(requested) or usable
    if not selected or not set(selected) <= set(usable):
        raise UserError(
            f"data.tfds_splits must name train, dev or test splits of {name}, "
            f"which has: {', '.join(available)}."
        )
    return selected


def _get_split_urls(builder: Any) -> dict[str, str]:
    """Returns the builder's own table of one archive URL per split, or an empty one.

    TFDS has no API to prepare some of a set's splits, and LibriSpeech's seven take 57 GiB.
    """
    if builder.name != "librispeech" or builder.is_prepared():
        return {}
    return getattr(inspect.getmodule(type(builder)), "_DL_URLS", {})


def _prepare_single_split(tfds: Any, name: str, builder: Any, tfds_split: str) -> Any:
    """Returns a builder of one split, in a directory where TFDS cannot take it for the full set."""
    root, urls = builder.data_dir_root, _get_split_urls(builder)
    with _translate_errors(name), mock.patch.dict(urls, {tfds_split: urls[tfds_split]}, clear=True):
        split_builder = tfds.builder(name, data_dir=root / "single_splits" / tfds_split)
        split_builder.download_and_prepare(download_dir=root / "downloads")
    return split_builder


def _compute_peak(samples: np.ndarray) -> float:
    return np.abs(samples.astype(np.float64)).max(initial=0)


def _infer_bit_depth(samples: np.ndarray, is_8_bit_split: bool) -> int | None:
    """Returns the depth of the PCM values in `samples`, or None for floats that need no scaling.

    TFDS stores a file's PCM values unscaled in any dtype, and does not record their depth. Its
    decoder widens 24-bit and float files to 32-bit integers.
    """
    peak = _compute_peak(samples)
    if samples.dtype.kind == "f" and peak <= 2:
        return None
    if is_8_bit_split:
        return 8
    return 16 if peak <= 2**15 else 32


def _write_split(tfds: Any, builder: Any, tfds_split: str, output_directory: Path) -> None:
    """Writes the FLAC files, manifest.jsonl, and the clip counts by depth in bit_depths.json."""
    features, fields = builder.info.features, _select_features(tfds, builder)
    audio = fields.pop("audio")

    def format_value(key: str, value: Any) -> str:
        if isinstance(features[key], tfds.features.ClassLabel):
            return features[key].int2str(value) if value >= 0 else ""
        return value.decode() if isinstance(value, bytes) else str(value)

    examples = tfds.as_numpy(builder.as_dataset(split=tfds_split))
    is_8_bit_split = all(_compute_peak(example[audio]) <= 2**7 for example in examples)
    clip_counts: collections.Counter[int] = collections.Counter()
    with (output_directory / "manifest.jsonl").open("w", encoding="utf-8") as manifest:
        for index, example in enumerate(tqdm(examples, f"Converting {tfds_split}", mininterval=2)):
            samples = example[audio].astype(np.float64)
            bit_depth = _infer_bit_depth(example[audio], is_8_bit_split)
            if bit_depth and samples.any():
                samples /= 2 ** (bit_depth - 1)
                clip_counts[bit_depth] += 1
            path = output_directory / f"{index}.flac"
            subtype = "PCM_24" if bit_depth == 32 else "PCM_16"
            soundfile.write(path, samples.clip(-1, 1), features[audio].sample_rate, subtype)
            row = {field: format_value(key, example[key]) for field, key in fields.items()}
            row = {"audio_filepath": path.name, **row}
            print(json.dumps(row, ensure_ascii=False), file=manifest)
    (output_directory / "bit_depths.json").write_text(json.dumps(clip_counts, sort_keys=True))


def _convert_split(tfds: Any, builder: Any, tfds_split: str) -> Path:
    """Returns the cache directory of a prepared split, which is written on the first call."""
    dataset_info = (builder.data_path / "dataset_info.json").read_bytes()
    identity = f"{_CACHE_FORMAT} {builder.data_dir} {tfds_split}".encode() + dataset_info
    key = hashlib.sha256(identity).hexdigest()[:16]
    write = functools.partial(_write_split, tfds, builder, tfds_split)
    return cached(f"tfds-{builder.name}-{key}", write)


def read(name: str, requested_splits: str) -> Listing:
    """Prepares and lists a set. The notes name the splits and features that are not used.

    Args:
        name: NAME[/CONFIG][:VERSION].
        requested_splits: Comma-separated TFDS splits. Empty selects all train, dev and test splits.
    """
    if not _NAME.fullmatch(name):
        raise UserError(f"{PREFIX}{name} is not of the form {PREFIX}NAME[/CONFIG][:VERSION].")
    tfds = _import_tfds()
    with _translate_errors(name):
        builder = tfds.builder(name)
        features = builder.info.features
    used_features = _select_features(tfds, builder).values()  # Fails before any download.
    split_urls = _get_split_urls(builder)
    if not split_urls:
        with _translate_errors(name):
            builder.download_and_prepare()
    available = list(split_urls or builder.info.splits)
    selected = _select_splits(name, available, requested_splits)

    notes = [f"the TFDS splits are {', '.join(selected)}"]
    for tfds_split in available:
        if tfds_split not in selected:
            role = _get_split_role(tfds_split)
            reason = "data.tfds_splits omits it" if role else "it is not train, dev or test"
            size = "" if split_urls else f" ({builder.info.splits[tfds_split].num_examples} clips)"
            notes.append(f"the TFDS split {tfds_split}{size} is not used: {reason}")
    if unused_features := [key for key in features if key not in used_features]:
        notes.append(
            f"the TFDS features {', '.join(unused_features)} are not used: "
            f"only {', '.join(used_features)} are read"
        )

    splits: dict[str, list[Utterance]] = {}
    for tfds_split in selected:
        prepared = _prepare_single_split(tfds, name, builder, tfds_split) if split_urls else builder
        directory = _convert_split(tfds, prepared, tfds_split)
        utterances = read_list_file(directory / "manifest.jsonl", ReadContext()).utterances
        splits.setdefault(str(_get_split_role(tfds_split)), []).extend(utterances)
        clip_counts = json.loads((directory / "bit_depths.json").read_bytes())
        if len(clip_counts) > 1:
            depths = " and ".join(f"{count} as {bits}-bit" for bits, count in clip_counts.items())
            notes.append(f"the clips of {tfds_split} are read by their peak values: {depths}")
    test_splits = " and ".join(split for split in selected if _get_split_role(split) == "test")
    test_source = f"{test_splits} of {builder.info.full_name}"
    return Listing(splits, notes=tuple(notes), test_source=test_source, layout="tfds")
