"""The page, from run folders whose every name and transcript is hostile."""

import html.parser
import shutil
import unicodedata

import numpy as np
import pytest
from conftest import STORED_RUNS, read_json

from kws_jax.config import make_config
from kws_jax.report import comparison, keyword_tables
from kws_jax.report.differences import columns
from kws_jax.report.page import write_report
from kws_jax.report.paths import shorten_paths
from kws_jax.report.stored_run import StoredRun
from kws_jax.storage import read_rows, write_json, write_rows
from kws_jax.tasks.accuracy import accuracy_scores
from kws_jax.tasks.error_rates import compute_error_rates
from kws_jax.training.run_folder import RunRecord

MARKUP = "_<img src=x onerror=a>$^$"
SHORT_MARKUP = "</svg><script>$^$"


class Page(html.parser.HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = set(), [], []
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name.endswith(("href", "src"))]

    def handle_data(self, data):
        self.text.append(data)


def write_run(folder, model, learned, test, predictions=()):
    RunRecord(make_config({"model.name": model, "data.path": MARKUP}), learned, "").write(folder)
    rows = [{"step": 1, "loss": 2.0, "step_seconds": 0.1}, {"step": 1, f"dev_cer/{MARKUP}": 0.5}]
    write_rows(folder / "metrics.jsonl", rows)
    write_rows(folder / "predictions.jsonl", predictions)
    if test:
        data = {"name": MARKUP, "synthetic": False, "languages": [MARKUP]}
        sizes = dict.fromkeys(("params", "multiplies", "steps", "best_step"), 1)
        results = {"test": test, "dev": {}, "data": data, "protocol": {"name": MARKUP}, **sizes}
        write_json(folder / "results.json", results)
    return folder


def test_users_text_stays_text_and_the_page_fetches_nothing(tmp_path):
    words = [SHORT_MARKUP, "ஒன்று", "một"]
    keywords = accuracy_scores(zip(words, [*words[1:], "một"], strict=True), words)
    row = {
        "audio": MARKUP,
        "offset": 0,
        "language": MARKUP,
        "said": MARKUP,
        "predicted": SHORT_MARKUP,
    }
    recognised = compute_error_rates([MARKUP], [SHORT_MARKUP]) | {"count": 1}
    runs = [
        write_run(tmp_path / MARKUP, "cnn", {"words": words, "window_seconds": 1}, keywords),
        write_run(tmp_path / "asr", "vgg_asr", {"characters": {MARKUP: "a"}}, recognised, [row]),
        write_run(tmp_path / "unfinished", "vgg_asr", {"characters": {"x": "a"}}, None),
    ]
    page = Page(write_report(runs, tmp_path / "page.html"))
    assert not page.tags & {"script", "img", "link"} and {"svg", "del", "ins"} <= page.tags
    assert all(link.startswith("#") for link in page.links)
    assert all(page.text.count(word) >= 3 for word in words)  # Two axes and a table.
    assert f"CER, {MARKUP}" in page.text and any("1, unfinished" in text for text in page.text)


@pytest.mark.parametrize("seed", range(5))
def test_aligned_columns_rebuild_both_texts_and_keep_marks_on_their_letters(seed):
    rng = np.random.default_rng(seed)
    said, heard = ("".join(rng.choice(["று", "றி", "ன்", "ộ", "a", " "], 12)) for _ in range(2))
    pairs = list(columns(said, heard))
    assert tuple(map("".join, zip(*pairs, strict=True))) == (said, heard)
    assert all(unicodedata.category(part[0])[0] != "M" for pair in pairs for part in pair if part)


def copy_run_with_absolute_paths(name, run_directory, root):
    """Copies a stored run, as if all of its inputs had been under the directory `root`."""
    shutil.copytree(STORED_RUNS / name, run_directory)
    config, results = (read_json(run_directory / f) for f in ("config.json", "results.json"))
    config["init_from"], config["data"]["path"] = f"{root}/pretrained", f"{root}/my corpus/"
    if "negatives" in config["data"]:
        config["data"]["negatives"] = f"{root}/radio, {root}/podcasts"
    if "architecture" in config["model"]:
        config["model"]["architecture"] = f"{root}/searched.json"
    results["data"]["name"] = f"{root}/my corpus/ (sw)"
    write_json(run_directory / "config.json", config)
    write_json(run_directory / "results.json", results)
    rows = read_rows(run_directory / "predictions.jsonl")
    rows = [row | {"audio": f"{root}/my corpus/s{i}/take.wav"} for i, row in enumerate(rows)]
    write_rows(run_directory / "predictions.jsonl", rows)
    return run_directory


@pytest.mark.parametrize(
    ("names", "expected_texts"),
    [
        (["vgg_recogniser"], ["my corpus (sw)", "pretrained", "/take.wav"]),
        (["kws_small"], ["searched.json", "radio,podcasts"]),
        (["vgg_recogniser", "resnet"], ["0/my corpus", "1/my corpus", "1/run"]),
    ],
)
def test_report_has_no_absolute_paths(names, expected_texts, tmp_path):
    runs = [
        copy_run_with_absolute_paths(name, tmp_path / f"{index}/run", f"/home/private/{index}")
        for index, name in enumerate(names)
    ]
    contents = write_report(runs, tmp_path / "page.html").read_bytes()
    assert b"private" not in contents and tmp_path.name.encode() not in contents
    assert all(text.encode() in contents for text in expected_texts)


def test_study_tables_have_no_absolute_paths(tmp_path):
    run = StoredRun(copy_run_with_absolute_paths("cnn", tmp_path / "run", "/home/private"))
    comparison.side_by_side({"run": run}).save(tmp_path / "tables/runs")
    rival = run.results | {"words": 2, "model": "cnn"}
    keyword_tables.vocabularies([rival]).save(tmp_path / "tables/vocabulary")
    assert not any(b"private" in path.read_bytes() for path in (tmp_path / "tables").iterdir())
    assert all(b"my corpus" in path.read_bytes() for path in tmp_path.glob("tables/*.md"))


def test_shorten_paths_keeps_the_shortest_distinct_suffix():
    expected = {
        "/home/user/a/run": "a/run",
        "gs://bucket/b/run": "b/run",
        "/mnt/user/corpus/": "corpus",
        "/mnt/user/corpus": "corpus",
        "~user/noise": "noise",
        "C:\\Users\\user\\speech": "speech",
        "relative/path": "relative/path",
        "tfds:librispeech/default": "tfds:librispeech/default",
    }
    assert shorten_paths(expected) == expected


@pytest.mark.parametrize(
    ("name", "rates", "expected_cells"),
    [
        ("resnet", {"accuracy": 0.625}, ["8", "62.5\n"]),
        ("vgg_recogniser", {"cer": 0.125, "wer": 0.5}, ["8", "12.5", "50.0\n"]),
    ],
)
def test_report_shows_speaker_scores_as_text(name, rates, expected_cells, tmp_path):
    run_directory = shutil.copytree(STORED_RUNS / name, tmp_path / name)
    assert "Test scores by speaker." not in Page(write_report([run_directory])).text
    results = read_json(run_directory / "results.json")
    results["test"]["speakers"] = dict.fromkeys([MARKUP, SHORT_MARKUP], {"count": 8} | rates)
    write_json(run_directory / "results.json", results)
    page = Page(write_report([run_directory]))
    assert "Test scores by speaker." in page.text and not page.tags & {"script", "img"}
    for speaker in MARKUP, SHORT_MARKUP:
        assert page.text[page.text.index(speaker) + 1 :][: len(expected_cells)] == expected_cells
