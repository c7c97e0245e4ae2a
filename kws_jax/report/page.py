"""`kws-jax report`: one HTML page, with no scripts and nothing to fetch."""

from collections.abc import Iterator, Sequence
from html import escape
from pathlib import Path

from matplotlib.figure import Figure

from kws_jax.errors import UserError
from kws_jax.report import comparison, keyword_tables, search_tables
from kws_jax.report.curves import (
    draw_against_multiplies,
    draw_alpha,
    draw_comparison,
    draw_learning_curve,
)
from kws_jax.report.differences import worst_transcripts
from kws_jax.report.figures import draw_architecture
from kws_jax.report.keyword_figures import draw_confusions, draw_det_curve
from kws_jax.report.paths import shorten_paths
from kws_jax.report.stored_run import StoredRun
from kws_jax.report.svg import svg_element
from kws_jax.storage import entries, is_remote, write_text
from kws_jax.training.metrics_log import read_alpha

_OPENING = '<!doctype html>\n<meta charset="utf-8">\n<meta name="generator" content="kws_jax">\n'
_HEAD = """\
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<style>
body { max-width: 76em; margin: 2em auto; padding: 0 1em; color: #222; background: #fff;
  font: 15px/1.5 system-ui, "Noto Sans Tamil", "Noto Sans Bengali", "Nirmala UI", sans-serif }
h2 { margin-top: 2em; border-bottom: 1px solid #bbb; overflow-wrap: anywhere }
svg { max-width: 100%; height: auto }
.table { overflow-x: auto; margin: 1em 0 }
table { border-collapse: collapse; font-size: 13px; font-variant-numeric: tabular-nums }
caption { text-align: left; color: #555; min-width: 20em }
th, td { padding: .25em .7em; border-bottom: 1px solid #ddd; text-align: left }
td { white-space: nowrap }
.about { margin: 1em 0 0; color: #666; font-size: 12px; overflow-wrap: anywhere }
.aligned { margin: 0; font-size: 17px }
.aligned > span { display: inline-grid; grid-template-rows: 1.6em 1.6em; margin-bottom: .4em;
  white-space: pre; vertical-align: top }
del, ins { text-decoration: none; text-align: center; min-width: .4em }
del { background: #ffd3c4 }
ins { background: #cfe3ff }
</style>
"""


def _run_folders(path: Path) -> list[Path]:
    path = path if is_remote(path) else path.resolve()
    members = entries(path) if (path / "study.json").exists() else []
    return [member for member in members if (member / "config.json").exists()] or [path]


def _named(paths: Sequence[Path]) -> dict[str, StoredRun]:
    """By as much of its path as tells each run from the others."""
    folders = [folder for path in paths for folder in _run_folders(path)]
    names = shorten_paths(map(str, folders))
    return {names[str(directory)]: StoredRun(directory) for directory in folders}


def _figure(title: str, figure: Figure) -> str:
    return f"<h3>{title}</h3>\n{svg_element(figure)}"


def _sections(run: StoredRun) -> Iterator[str]:
    if protocol := run.results.get("protocol"):
        about = " · ".join(f"{key.replace('_', ' ')}: {value}" for key, value in protocol.items())
        yield f'<p class="about">{escape(about)}</p>'
    test = run.results.get("test", {})
    if "cer" in test:
        yield comparison.by_language(run).html()
    if speakers := test.get("speakers"):
        yield comparison.tabulate_speakers(speakers).html()
    if run.metrics:
        yield _figure("Learning curves", draw_learning_curve(run.metrics))
    if "alpha_moved" in run.results:
        yield search_tables.searches({"this run": run}).html()
    if run.search and run.search.metrics:
        yield _figure("The search's learning curves", draw_learning_curve(run.search.metrics))
    if alpha := read_alpha((run.search or run).folder):
        yield _figure("Alpha: each candidate's share of its edge", draw_alpha(alpha))
    if run.architecture and test:
        yield _figure("Architecture", draw_architecture(run.architecture))
    if detection := run.results.get("detection"):
        yield _figure("Misses against false accepts", draw_det_curve(detection))
        yield keyword_tables.detection(detection).html()
    if "confusions" in test:
        yield _figure("Confusion matrix", draw_confusions(test))
        yield keyword_tables.confused_pairs("this run", run.results).html()
    if "cer" in test:
        yield "<h3>Worst transcripts</h3>" + worst_transcripts(run.predictions)


def _page(runs: dict[str, StoredRun]) -> Iterator[str]:
    title = escape(next(iter(runs))) if len(runs) == 1 else f"{len(runs)} runs"
    yield f"{_OPENING}{_HEAD}<title>{title}</title>\n<h1>{title}</h1>"
    yield comparison.side_by_side(runs).html()
    if len(runs) > 1:
        yield svg_element(draw_comparison({name: run.metrics for name, run in runs.items()}))
        if points := {name: [run.point] for name, run in runs.items() if run.results}:
            yield svg_element(draw_against_multiplies(points, "test error, %"))
        links = (f'<a href="#run-{n}">{escape(name)}</a>' for n, name in enumerate(runs))
        yield f"<p>{' · '.join(links)}</p>"
    settings = comparison.differing_settings(runs).html()
    yield f"<details><summary>Settings</summary>{settings}</details>"
    for number, (name, run) in enumerate(runs.items()):
        yield f'<h2 id="run-{number}">{escape(name)}</h2>'
        yield from _sections(run)


def write_report(paths: Sequence[Path], output: Path | None = None) -> Path:
    """Each of `paths` is a run or a study. Returns the page's path."""
    output = output or (paths[0] if len(paths) == 1 else Path()) / "report.html"
    runs = _named(paths)
    try:
        page = "\n".join(_page(runs))
    except (KeyError, TypeError, AttributeError) as error:
        raise UserError(f"A run's files are damaged: {type(error).__name__}: {error}.") from error
    if output.exists():
        with output.open("rb") as file:
            if not _OPENING.encode().startswith(file.read(len(_OPENING.encode()))):
                raise UserError(f"{output} is not a report: choose another --output.")
    write_text(output, page + "\n")
    return output
