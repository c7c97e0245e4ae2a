"""Recognizes earlier exports by content, so that `export` overwrites no other file."""

import json
from collections.abc import Callable, Collection
from pathlib import Path

import jax
import onnx

from kws_jax.errors import UserError
from kws_jax.inference.export import jax_file

_METADATA_KEYS = {"format_version", "task", "sample_rate", "labels"}
_MAX_BYTES = 2**31  # The limit of both protobuf and FlatBuffers.


def _has_metadata_keys(keys: Collection[str]) -> bool:
    return _METADATA_KEYS.issubset(keys)


def _is_onnx_export(contents: bytes) -> bool:
    model = onnx.load_from_string(contents)
    return _has_metadata_keys([entry.key for entry in model.metadata_props])


def _is_metadata_file(contents: bytes) -> bool:
    return _has_metadata_keys(json.loads(contents).keys())


def _is_jax_export(contents: bytes) -> bool:
    """The format has no metadata, so this compares the function's name and signature."""
    exported = jax.export.deserialize(bytearray(contents))
    (samples,) = exported.in_avals
    return (
        exported.fun_name in ("<lambda>", "log_probabilities")
        and exported.platforms == jax_file.PLATFORMS
        and samples.ndim == 2
        and str(samples.shape[0]) == "batch"
    )


def _is_replaceable(path: Path, is_export: Callable[[bytes], bool]) -> bool:
    if not path.exists():
        return True
    if path.is_dir() or (isinstance(path, Path) and path.stat().st_size > _MAX_BYTES):
        return False
    contents = path.read_bytes()
    try:
        return not contents or is_export(contents)
    except Exception:  # Each parser raises its own exception types on another format.
        return False


def check_overwrite(output_path: Path) -> None:
    """Raises UserError if exporting to `output_path` would replace anything but an export."""
    if output_path.suffix.lower() == ".onnx":
        predicates = {output_path: _is_onnx_export}
    else:
        metadata_path = jax_file.get_metadata_path(output_path)
        predicates = {output_path: _is_jax_export, metadata_path: _is_metadata_file}
    for path, is_export in predicates.items():
        if not _is_replaceable(path, is_export):
            raise UserError(f"{path} exists and is not an export: choose another output path.")
