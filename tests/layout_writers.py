"""Writes the same utterances in each layout. A corpus is {split: [Said]}."""

import csv
import json
from typing import NamedTuple

import numpy as np
import soundfile

RATE = 16_000


class Said(NamedTuple):
    name: str
    speaker: int
    text: str
    samples: np.ndarray
    """int16, which each lossless format keeps exactly."""


def sound(path, samples, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    options = {"format": "NIST"} | options if path.suffix.lower() == ".sph" else options
    soundfile.write(path, samples, options.pop("rate", RATE), **options)
    return path


def lines(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{row}\n" for row in rows), "utf-8")
    return path


def _joined(part):
    """(one long recording, each utterance with its start and end in it)."""
    ends = np.cumsum([len(said.samples) + RATE for said in part])
    audio = np.concatenate([np.pad(said.samples, (RATE, 0)) for said in part])
    return audio, [
        (s, (e - len(s.samples)) / RATE, e / RATE) for s, e in zip(part, ends, strict=True)
    ]


def babel(root, corpus):
    """A pack has no third split: its dev is our test."""
    pack = root / "IARPA-babel202b-v1.0d-build/BABEL_OP2_202/conversational"
    for folder, part in ("training", corpus["train"] + corpus["dev"]), ("dev", corpus["test"]):
        for speaker in {said.speaker for said in part}:
            audio, spans = _joined([said for said in part if said.speaker == speaker])
            stem = f"BABEL_OP2_202_{speaker:05}_20140101_120000_inLine"
            sound(pack / folder / "audio" / f"{stem}.{'sph' if speaker % 2 else 'wav'}", audio)
            rows = (f"<no-speech>\n[{a:.7f}]\n{s.text} <breath>\n[{b:.7f}]" for s, a, b in spans)
            lines(pack / folder / "transcription" / f"{stem}.txt", ["[0.000]", *rows])


def kaldi(root, corpus):
    for split, part in corpus.items():
        lines(root / split / "text", (f"{s.name} {s.text}" for s in part))
        lines(root / split / "utt2spk", (f"{s.name} {s.speaker}" for s in part))
        paths = (sound(root / "flac" / f"{s.name}.flac", s.samples) for s in part)
        lines(root / split / "wav.scp", (f"{p.stem} flac -c -d -s '{p}' |" for p in paths))


def kaldi_segments(root, corpus):
    for split, part in corpus.items():
        audio, spans = _joined(part)
        sound(root / "sph" / f"{split}.sph", np.stack([audio[::-1], audio], 1))
        folder = root / "data" / split
        lines(folder / "wav.scp", [f"call /opt/kaldi/sph2pipe -f wav -p -c 2 sph/{split}.sph |"])
        lines(folder / "segments", (f"{s.name} call {a:.7f} {b:.7f}" for s, a, b in spans))
        lines(folder / "text", (f"{s.name} {s.text}" for s in part))
        lines(folder / "utt2spk", (f"{s.name} {s.speaker}" for s in part))


def common_voice(root, corpus):
    header = "client_id\tpath\tsentence_id\tsentence\tup_votes\tlocale\tsegment"
    for split, part in (corpus | {"other": corpus["train"][:1]}).items():
        rows = (f'{s.speaker}\t{s.name}.flac\t7\t"{s.text}\t2\tsw\t' for s in part)
        lines(root / "sw" / f"{split}.tsv", [header, *rows])
        for said in part:
            sound(root / "sw/clips" / f"{said.name}.flac", said.samples)
    lines(root / "sw/clip_durations.tsv", ["clip\tduration[ms]", f"{said.name}.flac\t1000"])


def fleurs(root, corpus, tables="data/sw_ke", audio="data/sw_ke/audio"):
    for split, part in corpus.items():
        rows = (f'7\t{s.name}.wav\t"{s.text}\t{s.text}\tx |\t16000\tMALE' for s in part)
        lines(root / tables / f"{split}.tsv", rows)
        for said in part:
            sound(root / audio / split / f"{said.name}.wav", said.samples / 2**15, subtype="FLOAT")


def fleurs_from_lhotse(root, corpus):
    fleurs(root, corpus, "metadata/sw_ke", "sw_ke")


def librispeech(root, corpus):
    for split, part in corpus.items():
        for index, said in enumerate(part):
            subset = f"{split}-{'other' if said.speaker % 2 else 'clean'}-100"
            chapter = root / "LibriSpeech" / subset / str(said.speaker) / str(index)
            stem = f"{said.speaker}-{index}"
            sound(chapter / f"{stem}-0000.flac", said.samples)
            lines(chapter / f"{stem}.trans.txt", [f"{stem}-0000 {said.text.upper()}"])


def nemo(root, corpus):
    def row(said):
        sound(root / "wavs" / f"{said.name}.wav", said.samples)
        text = {"text": said.text}
        if said.speaker % 2:
            text = {"text_filepath": str(lines(root / "texts" / f"{said.name}.txt", [said.text]))}
        seconds = round(len(said.samples) / RATE, 2)
        about = {"audio_filename": f"wavs/{said.name}.wav", "duration": seconds, "lang": "sw"}
        return json.dumps(about | text | {"speaker": said.speaker})

    for split, part in corpus.items():
        lines(root / f"{split}_manifest.json", map(row, part))


def audio_folder(root, corpus):
    for split, part in corpus.items():
        rows = ({"file_name": f"{s.name}.wav", "transcription": s.text} for s in part)
        lines(root / "data" / split / "metadata.jsonl", map(json.dumps, rows))
        for said in part:
            sound(root / "data" / split / f"{said.name}.wav", said.samples)


def audio_folder_with_one_table(root, corpus):
    listed = [(f"{split}/{s.name}.wav", s) for split, part in corpus.items() for s in part]
    lines(root / "metadata.csv", ["file_name,text", *(f"{path},{s.text}" for path, s in listed)])
    for path, said in listed:
        sound(root / path, said.samples)


def ljspeech(root, corpus):
    for split, part in corpus.items():
        lines(root / f"metadata_{split}.csv", (f'{s.name}|"{s.text} 1|{s.text}' for s in part))
        for said in part:
            sound(root / "wavs" / f"{said.name}.flac", said.samples)


def spreadsheet(root, corpus):
    root.mkdir(exist_ok=True)
    with (root / "Recordings.CSV").open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file, delimiter=";")
        writer.writerows([["Field trip", "", "", ""], [""] * 4])
        writer.writerow(["Speaker ID", "Transcript", "File Name", "SET"])
        for split, part in corpus.items():
            for said in part:
                sound(root / "Audio" / f"{said.name}.WAV", said.samples)
                path = rf"C:\Users\me\trip\audio\{said.name}.wav"
                writer.writerow(
                    [said.speaker, said.text.replace(" ", ";\n", 1), path, split.title()]
                )


def sidecars(root, corpus):
    for split, part in corpus.items():
        for said in part:
            path = sound(root / split / str(said.speaker) / f"{said.name}.wav", said.samples)
            lines(path.with_suffix(".lab" if said.speaker % 2 else ".TXT"), [said.text])
            lines(path.with_name("README.txt"), ["Recorded indoors."])


def word_folders(root, corpus):
    for split, part in corpus.items():
        for said in part:
            name = f"{said.speaker}_nohash_{said.name}.wav"
            sound(root / split / said.text[:60].strip() / name, said.samples)


# (the writer, the layout that it is read as, whether it names speakers)
WRITERS = [
    (babel, "babel", True),
    (kaldi, "kaldi", True),
    (kaldi_segments, "kaldi", True),
    (common_voice, "common_voice", True),
    (fleurs, "fleurs", False),
    (fleurs_from_lhotse, "fleurs", False),
    (librispeech, "librispeech", True),
    (nemo, "manifest", True),
    (audio_folder, "manifest", False),
    (audio_folder_with_one_table, "table", False),
    (ljspeech, "table", False),
    (spreadsheet, "table", True),
    (sidecars, "sidecars", True),
    (word_folders, "word_folders", True),
]
