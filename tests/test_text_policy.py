"""The default policy removes only punctuation and markup, and reports every change."""

import unicodedata

import pytest
from conftest import corpus_at, write_manifest

from kws_jax.data.text_policy import DEFAULT, VERBATIM, VERSION_1, Changes, TextPolicy


def normalize_corpus(transcripts, name=DEFAULT):
    policy = TextPolicy.learn(name, transcripts)
    return [policy.normalize(transcript) for transcript in transcripts]


@pytest.mark.parametrize(
    ("transcript", "expected"),
    [
        ("  Hello,\tWORLD! ", "hello world"),
        ("„Weißenburg-Gunzenhausen“ 1950.", "weißenburg-gunzenhausen 1950"),
        ("ng’ombe, 'quoted' ''twice''", "ng'ombe quoted twice"),
        ("மூன்று, ஐந்து.", "மூன்று ஐந்து"),
        ("পাঁচ। শূন্য", "পাঁচ শূন্য"),
        (unicodedata.normalize("NFD", "MỘT Bốn"), "một bốn"),
        ("\ufeffsoft\u00adhyphen\u00a0and\u200bgap", "softhyphen and gap"),
        ("?!", ""),
        ("Well—maybe...yes,no: ‘1,000’ at 10:30.", "well maybe yes no 1,000 at 10:30"),
        ("go <unk> [door slam] {breath} ++um++ (()) go", "go go"),
        ("今天下雨，我们 在家。OK", "今天下雨我们在家ok"),
        ("สวัสดี,ครับ ผม", "สวัสดีครับ ผม"),
    ],
)
def test_punctuation_and_markup_are_removed(transcript, expected):
    assert normalize_corpus([transcript]) == [expected]


@pytest.mark.parametrize(
    "transcripts",
    [
        ["ma˥ ma˧˩", "ta¹³ ka˨˦"],
        ["'yan 'yar", "'a ba'", "k'ab'"],
        ["!xoo n!a", "|a ||a =a ≠a #a //a ka!"],
        ["ma: ta:", "ko:"],
        ["ma?a ?a ta?"],
        ["taTA Dana", "dAna kaTA", "tadA Sara"],
        ["col·legi me=ki", "می\u200cخواهم", 'צה"ל'],
    ],
    ids=["tones", "glottal", "clicks", "length", "ascii glottal", "case", "inside words"],
)
def test_letters_are_kept(transcripts):
    assert normalize_corpus(transcripts) == transcripts


@pytest.mark.parametrize(
    "spellings",
    [["İki Irmak", "iki ırmak", "İKİ IRMAK"], ["м'ята", "м’ята", "мʼята"], ["e-mail", "E‐mail"]],
)
def test_one_word_has_one_spelling(spellings):
    assert len(set(normalize_corpus(spellings))) == 1


def test_one_foreign_name_changes_no_rule():
    transcripts = [f"I said: it is number {index}, McKay." for index in range(2)]
    transcripts += [f"It is day {index}, I think. Is it?" for index in range(30)]
    assert TextPolicy.learn(DEFAULT, [*transcripts, "In İzmir, an iPhone."]) == TextPolicy()


def test_verbatim_changes_only_spacing_and_unicode_form():
    written = "Hello,  <unk> [noise] WORLD’s cafe\u0301!"
    assert normalize_corpus([written], VERBATIM) == ["Hello, <unk> [noise] WORLD’s café!"]


def test_version_1_policy_is_that_of_stored_runs():
    assert normalize_corpus(["Ma˥-ta, <unk> 'ng’o'"], VERSION_1) == ["ma ta unk ng'o"]


@pytest.mark.parametrize("policy", [TextPolicy(), TextPolicy(DEFAULT, True, True, "!':")])
def test_every_character_is_kept_or_reported(policy, rng):
    alphabet = list("aAIİẞΣệ˥=|ொகே天，'’‘ʼ -.,:!<>[]\u200d\u00ad\n\a7")
    for _ in range(2000):
        text, changes = unicodedata.normalize("NFC", "".join(rng.choice(alphabet, 8))), Changes()
        normalized = policy.normalize(text, changes)
        assert normalized == policy.normalize(unicodedata.normalize("NFD", text))
        reported = "".join(original for original, _ in changes)
        explained = set(unicodedata.normalize("NFD", normalized + reported + " \n"))
        assert set(unicodedata.normalize("NFD", text)) <= explained


def test_each_language_has_its_own_policy_and_changes_are_listed(tmp_path):
    texts = {"tr": "Irmak ılık.", "en": "I’m <unk>"}
    rows = [
        {"audio_filepath": f"{language}{index}.wav", "text": text, "lang": language}
        for language, text in texts.items()
        for index in range(10)
    ]
    corpus = corpus_at(write_manifest(tmp_path / "all.jsonl", rows))
    assert {utterance.text for utterance in corpus.splits["train"]} == {"ırmak ılık", "i'm"}
    assert "removed from the text: <unk> (10), . (10)" in corpus.notes
    assert any("’ into ' (10), I into ı (10)" in note for note in corpus.notes)
