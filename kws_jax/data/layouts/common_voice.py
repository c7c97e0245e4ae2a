"""One locale of Common Voice: clips/, and a TSV file for each split."""

import itertools
from pathlib import Path

from kws_jax.data.layouts import table
from kws_jax.data.layouts.context import ReadContext
from kws_jax.data.layouts.directory import Directory
from kws_jax.data.layouts.parts import Part
from kws_jax.data.text import read_lines
from kws_jax.data.utterance import SPLITS, UNSPLIT, Listing, Utterance


def _find_tables(directory: Directory) -> dict[str, Path]:
    paths = {name: directory.find_file(f"{name}.tsv") for name in (*SPLITS, "validated")}
    return {name: path for name, path in paths.items() if path}


def is_match(directory: Directory, context: ReadContext) -> bool:
    return any(
        "client_id" in line.lower()
        for path in _find_tables(directory).values()
        for _, line in itertools.islice(read_lines(path), 10)
    )


def read_listing(directory: Directory, context: ReadContext) -> Listing:
    tables = _find_tables(directory)
    clips = directory.find_subdirectory("clips") or directory

    def read_table(name: str) -> list[Utterance]:
        if name not in tables or not any(read_lines(tables[name])):
            return []
        return [row.utterance for row in table.read_rows(Part(name, tables[name], clips), context)]

    splits = {split: read_table(split) for split in SPLITS}
    if splits["train"] or "validated" not in tables:
        context.log.unused_reasons[clips.path] = "not in train.tsv, dev.tsv or test.tsv"
        return Listing(splits)
    context.log.unused_reasons[clips.path] = "not validated, or by a dev or test speaker"
    held_out_speakers = {utterance.speaker for utterance in splits["dev"] + splits["test"]}
    remainder = [u for u in read_table("validated") if u.speaker not in held_out_speakers]
    if not held_out_speakers:
        return Listing({UNSPLIT: remainder}, notes=("it has no splits, so validated.tsv is read",))
    note = "train is validated.tsv, less the speakers in dev and test"
    return Listing(splits | {"train": remainder}, notes=(note,))
