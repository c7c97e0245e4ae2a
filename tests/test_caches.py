"""The cache directory and JAX's compilation cache, where they are missing, damaged or full."""

import json
import os
import pwd
import sys
import tempfile

import jax
import pytest
from conftest import STORED_RUNS, write_words
from processes import finish

import kws_jax
from kws_jax.data.cache import cache_folder, cached
from kws_jax.errors import UserError
from kws_jax.storage import as_path
from kws_jax.training.compilation_cache import MAX_CACHE_BYTES

# JAX opens its cache once, so each use of it needs a process of its own.
DEFAULT_CACHE = {"JAX_COMPILATION_CACHE_DIR": ""}
COMPILE_ONE_PROGRAM = """
import warnings, jax
from kws_jax.training.compilation_cache import enable_compilation_cache
enable_compilation_cache()
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
def double(x):
    return 2 * x
print(jax.jit(double)(21))
warnings.warn("unrelated")
"""
RUN_COMMANDS_WITHOUT_HOME = """
import json, os, pwd, sys
for name in "HOME", "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "KWS_JAX_CACHE":
    os.environ.pop(name, None)
pwd.getpwuid = {}.__getitem__
from kws_jax import cli
sys.exit(max(map(cli.main, json.loads(sys.argv[1]))))
"""


def compile_one_program(**variables):
    result = finish([sys.executable, "-c", COMPILE_ONE_PROGRAM], **DEFAULT_CACHE, **variables)
    assert result.stdout == "42\n"
    assert "UserWarning: unrelated" in result.stderr
    assert result.stderr.count("Warning") == 1 and "Traceback" not in result.stderr


@pytest.fixture
def no_home(monkeypatch, tmp_path):
    for name in "HOME", "XDG_CACHE_HOME", "KWS_JAX_CACHE":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(pwd, "getpwuid", {}.__getitem__)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("home", [None, os.devnull])
def test_cache_is_a_private_temporary_directory_without_a_writable_home(
    no_home, home, tmp_path, monkeypatch
):
    if home:
        monkeypatch.setenv("HOME", home)
    entry = cached("corpus", lambda directory: (directory / "file").touch())
    assert list(tmp_path.iterdir()) == [entry.parent] == [cache_folder()]
    assert entry.parent.stat().st_mode & 0o777 == 0o700


def test_temporary_cache_that_others_can_write_is_rejected(no_home):
    cache_folder().chmod(0o777)
    with pytest.raises(PermissionError, match="set KWS_JAX_CACHE"):
        cache_folder()


def test_tilde_without_a_home_raises_user_error(no_home):
    with pytest.raises(UserError, match="home directory is unknown"):
        as_path("~/run")


def test_commands_work_and_cache_programs_without_a_home(tmp_path, monkeypatch):
    corpus = write_words(tmp_path / "words", ["ab"], clips=3)
    run_directory, report = STORED_RUNS / "cnn", tmp_path / "report.html"
    commands = [
        ["predict", str(run_directory), str(corpus / "ab/0.wav")],
        ["report", str(run_directory), "--output", str(report)],
    ]
    (tmp_path / "tmp").mkdir()
    monkeypatch.chdir(tmp_path)
    command = [sys.executable, "-c", RUN_COMMANDS_WITHOUT_HOME, json.dumps(commands)]
    result = finish(command, **DEFAULT_CACHE, TMPDIR=str(tmp_path / "tmp"))
    assert "0.wav\t" in result.stdout and "Traceback" not in result.stderr
    assert {path.name for path in tmp_path.iterdir()} == {"report.html", "tmp", "words"}
    assert list(tmp_path.glob("tmp/kws_jax-*/compiled/*-cache"))


def test_compilation_works_with_an_unwritable_cache():
    compile_one_program(KWS_JAX_CACHE=f"{os.devnull}/cache")


def test_truncated_entry_is_replaced(cache):
    compile_one_program()
    (entry,) = cache.glob("compiled/jit_double-*-cache")
    size = entry.stat().st_size
    os.truncate(entry, size // 2)
    compile_one_program()
    assert entry.stat().st_size == pytest.approx(size, rel=0.1)


def test_old_entries_are_evicted_at_the_size_limit(cache):
    old_entry = cache / "compiled/jit_old-0-cache"
    old_entry.parent.mkdir()
    old_entry.touch()
    os.truncate(old_entry, MAX_CACHE_BYTES)  # A sparse file.
    compile_one_program()
    assert not old_entry.exists() and list(cache.glob("compiled/jit_double-*-cache"))


def test_load_leaves_jax_settings_unchanged():
    session_directory = jax.config.jax_compilation_cache_dir
    jax.config.update("jax_compilation_cache_dir", None)
    try:
        settings = dict(jax.config.values)
        kws_jax.load(STORED_RUNS / "cnn")
        assert jax.config.values == settings
    finally:
        jax.config.update("jax_compilation_cache_dir", session_directory)
