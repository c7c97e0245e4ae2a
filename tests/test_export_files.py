"""Which files an export may replace, and what its bytes must not contain."""

import re
import shutil
import sys
from pathlib import Path

import jax
import numpy as np
import onnx
import pytest
from conftest import STORED_RUNS

import kws_jax
from kws_jax import cli
from kws_jax.experiments import exporting
from kws_jax.inference.export import onnx_file
from kws_jax.inference.export.overwrite import check_overwrite


def serialize_other_jax_function():
    exporter = jax.export.export(jax.jit(lambda x: 2 * x))
    return bytes(exporter(jax.ShapeDtypeStruct((1, 4), np.float32)).serialize())


def serialize_other_onnx_model():
    return onnx.helper.make_model(onnx.helper.make_graph([], "other", [], [])).SerializeToString()


@pytest.mark.parametrize(
    ("output_name", "existing_name", "create_contents"),
    [
        ("model.onnx", "model.onnx", lambda: b"notes\n"),
        ("model.onnx", "model.onnx", serialize_other_onnx_model),
        ("model.jax", "model.jax", lambda: b"notes\n"),
        ("model.jax", "model.jax", serialize_other_jax_function),
        ("model.jax", "model.jax.json", lambda: b'{"format_version": 1, "task": "other"}'),
        ("model.jax", "model.jax.json", lambda: b"[]"),
        ("model.onnx", "model.onnx/weights", lambda: b"notes\n"),
    ],
)
def test_unrelated_file_is_refused_before_loading_the_run(
    output_name, existing_name, create_contents, tmp_path, monkeypatch, capsys
):
    existing_path, contents = tmp_path / existing_name, create_contents()
    existing_path.parent.mkdir(exist_ok=True)
    existing_path.write_bytes(contents)
    monkeypatch.setattr(exporting, "load", lambda *_: pytest.fail("The run was loaded."))
    assert cli.main(["export", str(STORED_RUNS / "resnet"), str(tmp_path / output_name)]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert f"{Path(existing_name).parts[0]} exists and is not an export" in line
    assert existing_path.read_bytes() == contents and len(list(tmp_path.iterdir())) == 1


def assert_no_absolute_paths(contents, *directories):
    for directory in Path(kws_jax.__file__).parent, sys.prefix, *directories:
        assert str(directory).encode() not in contents
    assert not re.search(rb"/\w+/\w+\.(py|onnx)", contents)


@pytest.mark.parametrize("suffix", [".jax", ".onnx"])
@pytest.mark.parametrize("run_name", ["resnet", "vgg_recogniser"])
def test_export_has_no_absolute_paths_and_is_replaceable(run_name, suffix, tmp_path):
    run_directory = shutil.copytree(STORED_RUNS / run_name, tmp_path / "run")
    output_path = tmp_path / "output" / f"model{suffix}"
    traceback_limit = jax.config.jax_traceback_in_locations_limit
    exporting.export_run(run_directory, output_path)
    assert jax.config.jax_traceback_in_locations_limit == traceback_limit
    for path in output_path.parent.iterdir():
        assert_no_absolute_paths(path.read_bytes(), tmp_path)
    check_overwrite(output_path)


def test_int8_export_has_no_absolute_paths_and_is_replaced(tmp_path, rng):
    output_path = tmp_path / "model.onnx"
    metadata = exporting.export_run(STORED_RUNS / "resnet", output_path)["metadata"]
    float_contents = output_path.read_bytes()
    windows = rng.normal(0, 0.1, (2, metadata["window_samples"])).astype(np.float32)
    contents = onnx_file.with_metadata(onnx_file.int8_model(float_contents, [windows]), metadata)
    assert_no_absolute_paths(contents, tmp_path)
    output_path.write_bytes(contents)
    exporting.export_run(STORED_RUNS / "resnet", output_path)
    assert output_path.read_bytes() == float_contents
