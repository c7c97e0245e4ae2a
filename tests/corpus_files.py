"""Writes small corpora whose recordings all differ, and inspects them through the command."""

import contextlib
import io
import json
import zlib

import numpy as np
from layout_writers import RATE, sound

from kws_jax import cli


def write_noise(root, names, seconds=0.1):
    """Writes 16-bit noise that depends only on each file's name."""
    for name in names:
        rng = np.random.default_rng(zlib.crc32(name.encode()))
        sound(root / name, rng.integers(-3000, 3000, round(seconds * RATE), dtype=np.int16))
    return root


def run_command(*arguments):
    """Returns (the exit status, standard output, standard error)."""
    output, errors = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(output), contextlib.redirect_stderr(errors):
        status = cli.main(list(map(str, arguments)))
    return status, output.getvalue(), errors.getvalue()


def run_for_json(*arguments):
    status, output, errors = run_command(*arguments, "--json")
    assert status == 0, errors
    return json.loads(output)


def run_for_error(*arguments):
    status, _, errors = run_command(*arguments)
    assert status == 1 and errors.startswith("error: ") and errors.count("\n") == 1, errors
    return errors
