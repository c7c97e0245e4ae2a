"""The package as people get it: a wheel, a git address, and the notebook."""

import json
import os
import shutil
import sys
import venv

import nbclient
import nbformat
import pytest
from conftest import STORED_RUNS
from processes import ROOT, SMALLEST, environment, finish, flags

BRIEF = SMALLEST | {"train.max_steps": 2, "data.buckets": 1}


def run_notebook(folder, preamble="", **settings):
    """Returns its outputs, as text. It runs in the `python` that comes first on the PATH."""
    notebook = nbformat.read(ROOT / "notebooks/restore_and_adapt.ipynb", 4)
    for name, value in ({"SETTINGS": BRIEF} | settings).items():
        assert f"{name} = " in notebook.cells[1].source
        notebook.cells[1].source += f"\n{name} = {value!r}"
    notebook.cells.insert(0, nbformat.v4.new_code_cell(preamble))
    nbclient.NotebookClient(notebook, timeout=900).execute(cwd=str(folder), env=environment())
    return json.dumps([cell.get("outputs") for cell in notebook.cells])


def test_the_notebook_trains_plays_draws_and_adapts(tmp_path):
    shown = run_notebook(tmp_path)
    assert (shown.count("<audio"), shown.count("image/svg+xml"), shown.count("heard:")) == (2, 2, 2)
    adapted = json.loads((tmp_path / "runs/adapted-ku/config.json").read_bytes())
    assert adapted["origin"]["step"] == 2 and "Test CER" in shown


def test_a_wheel_trains_outside_the_checkout(tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    finish([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path])
    monkeypatch.chdir(tmp_path)
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--target", "site"]
    finish([*pip, *tmp_path.glob("*.whl")])
    installed = {"PYTHONPATH": str(tmp_path / "site")}
    helped = finish(["site/bin/kws-jax", "--help"], **installed, PYTHONVERBOSE="1")
    assert f"{tmp_path}/site/kws_jax/" in helped.stderr and "import 'jax" not in helped.stderr
    job = [sys.executable, "-m", "kws_jax.main", *flags("darts_asr", BRIEF), "--json"]
    assert json.loads(finish(job, **installed).stdout)["test"]["count"] == 64
    packaged = tmp_path / "site/kws_jax/configs"
    for file in [*ROOT.glob("configs/*.py"), *ROOT.glob("configs/*/*.json")]:
        assert (packaged / file.relative_to(ROOT / "configs")).exists()


@pytest.mark.download
def test_a_bare_environment_installs_from_git_and_restores_a_zipped_run(tmp_path, monkeypatch):
    venv.create(bare := tmp_path / "bare", with_pip=True)
    monkeypatch.chdir(tmp_path)
    finish([bare / "bin/pip", "install", "ipykernel"])
    finish([bare / "bin/python", "-m", "ipykernel", "install", "--prefix", bare])
    monkeypatch.setenv("JUPYTER_PATH", str(bare / "share/jupyter"))
    archive = shutil.make_archive("run", "zip", STORED_RUNS, "mixed_recogniser")
    settings = {"SOURCE": f"git+file://{ROOT}", "RUN": archive, "SETTINGS": {"train.max_steps": 2}}
    assert "Test CER" in run_notebook(tmp_path, **settings)
    job = [bare / "bin/kws-jax", "train", *flags("darts_asr", BRIEF), "--json"]
    assert json.loads(finish(job).stdout)["test"]["count"] == 64


@pytest.mark.download
def test_the_notebook_runs_in_a_kernel_that_has_imported_colab_versions(tmp_path, monkeypatch):
    """$COLAB_PYTHON names a Python 3.13, if `python3.13` is not on the PATH."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    finish([os.environ.get("COLAB_PYTHON", "python3.13"), "-m", "venv", "colab"])
    python = tmp_path / "colab/bin/python"
    pins = ["numpy==2.4.6", "jax==0.11.1", "jaxlib==0.11.1", "jax-cuda12-plugin==0.11.1"]
    pins += ["matplotlib==3.10.0"]
    finish([python, "-m", "pip", "install", "--no-compile", "ipykernel", *pins])
    finish([python, "-m", "ipykernel", "install", "--prefix", "colab"])
    monkeypatch.setenv("JUPYTER_PATH", str(tmp_path / "colab/share/jupyter"))
    preamble = "import sys, jax, matplotlib.pyplot, numpy; assert sys.version_info[:2] == (3, 13)"
    outputs = run_notebook(tmp_path, preamble, SOURCE=str(ROOT))
    assert (outputs.count("<audio"), outputs.count("image/svg+xml")) == (2, 2)
    assert "Test CER" in outputs
    frozen = finish([python, "-m", "pip", "freeze"]).stdout.replace("_", "-").splitlines()
    assert set(pins) <= set(frozen)
