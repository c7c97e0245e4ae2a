PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
BIN := $(VENV)/bin
# Packages are installed without bytecode, so each new process would compile them again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-tfds test-cluster test-install lint benchmark

demo: $(VENV)/installed-core
	$(BIN)/python -m kws_jax.main --config=configs/darts_asr.py --workdir=runs/demo

test: $(VENV)/installed-test
	$(BIN)/python -m pytest -n 2 --dist loadfile --no-loadscope-reorder

# Apart, because the extra brings TensorFlow. Needs ffmpeg.
test-tfds: $(VENV)/installed-test $(VENV)/installed-tfds
	$(BIN)/python -m pytest tests/test_tfds.py

# Slow, and needs root and programs of its own: see docs/clusters.md. Slurm resolves no address
# on a machine that has only 127.0.0.1.
test-cluster: $(VENV)/installed-test $(VENV)/installed-test-cluster
	unshare --net --mount sh -c \
	    'ip link set lo up && ip address add 127.0.0.2/8 dev lo && $(BIN)/python -m pytest -m cluster'

# Installs the package, and all that it needs, in new environments. One simulates Colab, and needs
# python3.13 on the PATH or in $COLAB_PYTHON.
test-install: $(VENV)/installed-test
	$(BIN)/python -m pytest -m download

# After the tests' packages, which may hold NumPy back, so that it is installed once.
lint: $(VENV)/installed-test $(VENV)/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmark: $(VENV)/installed-benchmark
	$(BIN)/python -m benchmarks

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# The stem names an extra in pyproject.toml; "core" is none.
$(VENV)/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile --editable ".$(subst [core],,[$*])"
	touch $@
