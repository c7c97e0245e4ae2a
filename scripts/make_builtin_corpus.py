"""Speaks the built-in corpus with espeak-ng.

    python scripts/make_builtin_corpus.py kws_jax/data/builtin

Each split is one Ogg Opus file and a manifest of offsets into it: a file for each utterance would
spend a quarter of the size budget on headers.
"""

import argparse
import io
import json
import random
import subprocess
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
import soxr

SAMPLE_RATE = 16_000
OPUS_COMPRESSION = 0.972  # About 13 kbit/s, which keeps the corpus under 6 MB.
PAUSE_SAMPLES = SAMPLE_RATE // 10

DIGITS = {
    "bn": "শূন্য এক দুই তিন চার পাঁচ ছয় সাত আট নয়",
    "ku": "sifir yek du sê çar pênc şeş heft heşt neh",
    "sw": "sifuri moja mbili tatu nne tano sita saba nane tisa",
    "ta": "பூஜ்ஜியம் ஒன்று இரண்டு மூன்று நான்கு ஐந்து ஆறு ஏழு எட்டு ஒன்பது",
    "vi": "không một hai ba bốn năm sáu bảy tám chín",
}
COMMANDS = (
    "bed bird cat dog down eight five four go happy house left marvin nine no off on one right "
    "seven sheila six stop three tree two up wow yes zero"
)
# British English is "en": under its other name, "en-gb", espeak-ng ignores the voice variant.
ACCENTS = ("en-us", "en", "en-gb-scotland", "en-gb-x-rp", "en-029")
# One variant from each of espeak-ng's families (steph, steph2, ...), so no test voice has a twin.
VOICES = {
    "train": "m1 m2 m3 m5 m6 m8 f1 f2 f4 adam Alex Alicia Andrea Andy antonio aunty belinda boris "
    "caleb david Denis ed Gene gustave Hugo iven john klatt Lee linda Marco max michel pablo "
    "quincy steph",
    "dev": "m4 f5 benjamin Henrique Mike anika",
    "test": "m7 f3 Annie Diogo Mario paul robert shelby",
}
STRINGS_PER_VOICE = 8


class Prompt(NamedTuple):
    text: str
    accent: str
    voice: str


def speak(prompt: Prompt, rng: random.Random) -> np.ndarray:
    """The prompt at a random speed, pitch and level, with a short pause on each side."""
    voice = f"{prompt.accent}+{prompt.voice}"
    speed, pitch = str(rng.randint(140, 190)), str(rng.randint(30, 70))
    command = ["espeak-ng", "--stdout", "-z", "-v", voice, "-s", speed, "-p", pitch, prompt.text]
    wav = subprocess.run(command, check=True, capture_output=True).stdout
    samples, rate = soundfile.read(io.BytesIO(wav))
    samples = soxr.resample(samples, rate, SAMPLE_RATE)
    samples *= rng.uniform(0.2, 0.8) / np.abs(samples).max()
    spoken = np.flatnonzero(np.abs(samples) > 0.003)
    samples = np.pad(samples[spoken[0] : spoken[-1]], PAUSE_SAMPLES)
    return samples[: len(samples) // 16 * 16]  # Whole milliseconds keep the offsets exact.


def digit_prompts(language: str, voices: list[str], rng: random.Random) -> Iterator[Prompt]:
    for voice in voices:
        for _ in range(STRINGS_PER_VOICE):
            digits = rng.choices(DIGITS[language].split(), k=rng.randint(2, 5))
            yield Prompt(" ".join(digits), language, voice)


def command_prompts(voices: list[str], rng: random.Random) -> Iterator[Prompt]:
    for voice in voices:
        for word in COMMANDS.split():
            yield Prompt(word, rng.choice(ACCENTS), voice)


def write_split(stem: Path, prompts: Iterable[Prompt], rng: random.Random) -> None:
    stem.parent.mkdir(parents=True, exist_ok=True)
    recording = stem.with_suffix(".opus")
    with (
        stem.with_suffix(".jsonl").open("w", encoding="utf-8") as manifest,
        soundfile.SoundFile(
            recording, "w", SAMPLE_RATE, 1, "OPUS", format="OGG", compression_level=OPUS_COMPRESSION
        ) as audio,
    ):
        offset = 0
        for prompt in prompts:
            samples = speak(prompt, rng)
            audio.write(samples)
            row = {
                "audio_filepath": recording.name,
                "offset": offset / SAMPLE_RATE,
                "duration": len(samples) / SAMPLE_RATE,
                "text": prompt.text,
                "speaker": prompt.voice,
            }
            print(json.dumps(row, ensure_ascii=False), file=manifest)
            offset += len(samples)


def main() -> None:
    parser = argparse.ArgumentParser(description="Speak the built-in corpus with espeak-ng.")
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    rng = random.Random(0)
    for split, voices in VOICES.items():
        for language in DIGITS:
            prompts = digit_prompts(language, voices.split(), rng)
            write_split(folder / "digits" / language / split, prompts, rng)
        write_split(folder / "commands" / split, command_prompts(voices.split(), rng), rng)


if __name__ == "__main__":
    main()
