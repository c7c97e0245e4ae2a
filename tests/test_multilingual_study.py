"""The study's plan, tables and resumption. Its runs are real, but take one step each."""

import csv
import json
import shutil

import jax
import pytest
from conftest import TINY, read_json, write_beep_corpus

from kws_jax import cli
from kws_jax.experiments import study as study_module

SETTINGS = TINY | {
    "search.mode": "joint",
    "train.optimizer": "sgd",
    "train.max_steps": 1,
    "model.candidates": "conv_3x3,average_pool_3x3,skip",
    "search.pruned_candidates": 2,
    "model.stem_strides": ((3, 4),),
    "model.dropout": 0,
    "augment.speed_percent": 0,
    "augment.time_masks": 0,
    "augment.frequency_masks": 0,
}


def command(corpora, folder, *more):
    flags = [f"--config.{k}={v}" for k, v in (SETTINGS | {"data.path": corpora}).items()]
    return ["study", "multilingual", "--config=darts_asr", f"--workdir={folder}", *flags, *more]


@pytest.fixture(scope="module")
def corpora(tmp_path_factory):
    folder = tmp_path_factory.mktemp("corpora")
    for language, spelling in ("one", "abc"), ("tamil", "அஆஇ"):
        write_beep_corpus(folder / language, 8, spelling=spelling)
    return folder


@pytest.fixture
def every_compilation_cached():
    before = jax.config.jax_persistent_cache_min_compile_time_secs
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    yield
    jax.config.update("jax_persistent_cache_min_compile_time_secs", before)


def test_the_study_resumes_and_writes_the_three_tables(
    corpora, tmp_path, monkeypatch, capsys, every_compilation_cached
):
    prepared, prepare = [], study_module.prepare

    def interrupted_once(config, *arguments):
        prepared.append(config)
        if len(prepared) == 4:
            raise KeyboardInterrupt
        return prepare(config, *arguments)

    monkeypatch.setattr(study_module, "prepare", interrupted_once)
    plan = "--sources=one", "--targets=tamil", "--vgg-channels=2,2", "--seeds=3", "--json"
    assert cli.main(command(corpora, tmp_path / "first", *plan)) == 130
    folder = shutil.move(tmp_path / "first", tmp_path / "moved")
    assert cli.main(command(corpora, folder, *plan)) == 0
    assert cli.main(command(corpora, folder, *plan)) == 0
    cer = json.loads(capsys.readouterr().out.splitlines()[-1])["test_cer"]
    assert len(cer) == len(prepared) - 1 == 12

    assert cli.main(command(corpora, folder, *plan, "--config.train.max_steps=2")) == 1
    assert "a study with train.max_steps=1" in capsys.readouterr().err

    columns = {
        1: ("vgg-small", "vgg-large", "darts", "conv3x3"),
        2: ("darts-weights", "darts-arch", "darts-pruned"),
        3: ("vgg-small-weights", "vgg-large-weights", "darts-arch"),
    }
    for number, systems in columns.items():
        lines = (folder / f"table_{number}.csv").read_text("utf-8-sig").splitlines()
        _, ours, published = csv.reader(lines)
        expected = [f"{100 * cer[f'tamil-{system}-seed3']:.1f}" for system in systems]
        assert [cell.split(" (")[0] for cell in ours[1:]] == expected
        assert ours[1] in (folder / f"table_{number}.tex").read_text("utf-8")
    assert published == ["tamil, published", "55.7", "55.0", "45.9"]
    assert (
        "pretrained-darts-seed3"
        in read_json(folder / "tamil-darts-arch-seed3/config.json")["init_from"]
    )
    assert read_json(folder / "tamil-conv3x3-seed3/results.json")["protocol"]["network"] == "fixed"
    figures = {path.stem for path in folder.glob("*.svg")}
    assert {"validation_loss", "architecture-tamil-darts-seed3"} < figures


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "with --sources and --targets"),
        ("--sources=one --targets=one,tamil", "none may be both"),
        ("--sources=one --targets=zulu", "no language zulu"),
        ("--config=darts_asr:paper", "no language bengali"),
        ("--config=darts_asr:fleurs", "no language bn_in"),
    ],
)
def test_a_wrong_plan_fails_before_any_run(corpora, flags, message, tmp_path, capsys):
    assert cli.main(command(corpora, tmp_path / "study", *flags.split())) == 1
    assert message in capsys.readouterr().err and not list(tmp_path.iterdir())
