"""The notebook's install cell, with real pip and an offline directory of empty wheels."""

import json
import os
import subprocess
import venv
import zipfile
from pathlib import Path

import packaging
import pip
import pytest
from processes import ROOT

COLAB_VERSIONS = {"numpy": "2.4.6", "jax": "0.11.1", "jax_cuda12_plugin": "0.11.1", "scipy": "1.16"}
LATEST_VERSIONS = {"numpy": "2.6", "jax": "0.12.2", "jax_cuda12_plugin": "0.12.2", "scipy": "1.18"}
IMPORT_NUMPY = """
import numpy, sys, types
sys.modules["numpy_core"] = extension = types.ModuleType("numpy_core")
extension.__file__ = numpy.__file__.replace("numpy.py", "numpy_core.so")
"""


def write_wheel(directory, name, version, requirements=(), extras=()):
    metadata = [f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}"]
    metadata += [f"Provides-Extra: {extra}" for extra in extras]
    metadata += [f"Requires-Dist: {requirement}" for requirement in requirements]
    prefix = f"{name}-{version}"
    with zipfile.ZipFile(path := directory / f"{prefix}-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{name}.py", "")
        wheel.writestr(f"{name}_core.so", "")
        wheel.writestr(f"{prefix}.dist-info/METADATA", "\n".join(metadata))
        wheel.writestr(f"{prefix}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        files = [*wheel.namelist(), record := f"{prefix}.dist-info/RECORD"]
        wheel.writestr(record, "".join(f"{file},,\n" for file in files))
    return path


@pytest.fixture
def run_install_cell(tmp_path):
    """Runs the cell with NumPy imported, and returns (the process, the installed versions)."""
    venv.create(tmp_path / "venv")
    (site,) = tmp_path.glob("venv/lib/*/site-packages")
    for package in pip, packaging:
        (site / package.__name__).symlink_to(Path(package.__file__).parent)
    for name, version in COLAB_VERSIONS.items():
        with zipfile.ZipFile(write_wheel(tmp_path, name, version)) as wheel:
            wheel.extractall(site)
        plugin = ["jax-cuda12-plugin==0.12.2; extra == 'cuda12'"] if name == "jax" else []
        write_wheel(tmp_path, name, LATEST_VERSIONS[name], plugin, ["cuda12"])
    requirements = ["numpy>=2.5", "jax>=0.12.2", "scipy>=1.18", "flax>=1"]
    requirements += ["jax[cuda12]; extra == 'cuda12'", "gcsfs; extra == 'gcs'"]
    source = write_wheel(tmp_path, "kws_jax", "1", requirements, ["cuda12", "gcs"])
    write_wheel(tmp_path, "gcsfs", "1")
    cells = json.loads((ROOT / "notebooks/restore_and_adapt.ipynb").read_bytes())["cells"]
    offline = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(tmp_path), "PYTHONPATH": ""}

    def run_cell(flax_requirement, run="", preamble=""):
        write_wheel(tmp_path, "flax", "1", [flax_requirement])
        settings = f"{IMPORT_NUMPY}\n{preamble}\nSOURCE, RUN = {str(source)!r}, {run!r}\n"
        command = [tmp_path / "venv/bin/python", "-c", settings + "".join(cells[3]["source"])]
        process = subprocess.run(
            command, env=os.environ | offline, cwd=tmp_path, capture_output=True, text=True
        )
        return process, dict(path.stem.split("-") for path in site.glob("*.dist-info"))

    return run_cell


def test_imported_libraries_and_jax_keep_their_versions(run_install_cell):
    process, versions = run_install_cell("jax>=0.11.1", run="gs://bucket/run")
    assert process.returncode == 0, process.stderr
    assert versions == COLAB_VERSIONS | {"scipy": "1.18", "flax": "1", "gcsfs": "1", "kws_jax": "1"}


def test_a_forced_upgrade_includes_the_plugin_and_asks_for_a_restart(run_install_cell):
    process, versions = run_install_cell("jax>=0.12")
    assert process.returncode and process.stderr.startswith("pip replaced numpy, which")
    assert versions == LATEST_VERSIONS | {"flax": "1", "kws_jax": "1"}


def test_replacing_a_pure_python_library_is_reported_and_keeps_the_rest(run_install_cell):
    process, versions = run_install_cell("scipy>=1.18", preamble="import scipy")
    assert process.returncode == 0 and process.stdout.startswith("pip replaced scipy, which")
    assert versions == COLAB_VERSIONS | {"scipy": "1.18", "flax": "1", "kws_jax": "1"}
