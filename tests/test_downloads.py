"""Named downloads, from a loopback server."""

import hashlib
import http.server
import io
import tarfile
import threading
import types

import pytest
from conftest import corpus_at, write_words

from kws_jax.data import speech_commands
from kws_jax.data.keyword_protocol import protocol_name
from kws_jax.data.vocabulary import SILENCE, UNKNOWN, Vocabulary
from kws_jax.errors import UserError

V1 = "speech_commands_v0.01"


def archive_of(folder, extra=None):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as tar:
        tar.add(folder, ".")
        if extra:
            tar.addfile(extra)
    return packed.getvalue()


@pytest.fixture
def words(tmp_path):
    folder = write_words(tmp_path / "words", {"yes": "a", "no": "b"}, clips=4)
    (folder / "validation_list.txt").write_text("yes/0.wav\n")
    (folder / "testing_list.txt").write_text("yes/1.wav\nno/1.wav\n")
    return folder


@pytest.fixture
def server(monkeypatch):
    state = types.SimpleNamespace(files={}, requests=[], cut=False)

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            state.requests.append(self.path)
            body = state.files[self.path]
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body[: len(body) // 2] if state.cut else body)

    def publish(name, body):
        state.files[f"/{name}.tar.gz"] = body
        assert name in speech_commands.SHA256
        monkeypatch.setitem(speech_commands.SHA256, name, hashlib.sha256(body).hexdigest())

    state.publish = publish
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as listener:
        monkeypatch.setattr(
            speech_commands, "BASE_URL", f"http://127.0.0.1:{listener.server_port}/"
        )
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=listener.serve_forever, args=(0.01,)).start()
        yield state
        listener.shutdown()


def test_an_archive_is_downloaded_once(server, words, capsys):
    server.publish(V1, archive_of(words))
    for _ in range(2):
        assert (
            corpus_at("speech_commands_v1").fingerprint()
            == corpus_at(words, for_keywords=True).fingerprint()
        )
    assert server.requests == [f"/{V1}.tar.gz"]
    assert "100%" in capsys.readouterr().err


def test_a_cut_or_altered_download_leaves_nothing_behind(server, words, cache):
    server.publish(V1, whole := archive_of(words))
    server.cut = True
    with pytest.raises(UserError, match="Could not download"):
        corpus_at("speech_commands_v1")
    server.cut, server.files[f"/{V1}.tar.gz"] = False, whole + b"\0"
    with pytest.raises(UserError, match="checksum is wrong"):
        corpus_at("speech_commands_v1")
    assert not list(cache.iterdir())
    server.publish(V1, whole)
    assert len(corpus_at("speech_commands_v1").splits["train"]) == 5


def test_interrupted_unpacking_starts_again_without_a_second_download(server, words, monkeypatch):
    server.publish(V1, archive_of(words))

    def interrupted(archive, folder):
        write_words(folder, {"yes": "a"})
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(speech_commands, "_extract", interrupted)
        corpus_at("speech_commands_v1")
    assert (
        corpus_at("speech_commands_v1").fingerprint()
        == corpus_at(words, for_keywords=True).fingerprint()
    )
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("name", "kind"), [("../../out", tarfile.REGTYPE), ("link", tarfile.SYMTYPE)]
)
def test_an_archive_cannot_write_outside_its_folder(server, words, cache, name, kind):
    member = tarfile.TarInfo(name)
    member.type, member.linkname = kind, ".."
    server.publish(V1, archive_of(words, member))
    with pytest.raises(UserError, match="a link or an outside path"):
        corpus_at("speech_commands_v1")
    assert [path.name for path in cache.iterdir()] == [f"{V1}.tar.gz"]


@pytest.mark.parametrize(
    ("path", "version"), [("speech_commands_v1", "v0.01"), ("speech_commands_v2", "v0.02")]
)
def test_twelve_classes_are_tested_on_the_official_archive(server, words, tmp_path, path, version):
    separate = write_words(tmp_path / "test", {"yes": "a", "_unknown_": "b", "_silence_": ""}, 1)
    (separate / "_unknown_" / "0.wav").rename(separate / "_unknown_" / "cat_0.wav.wav")
    server.publish(f"speech_commands_{version}", archive_of(words))
    server.publish(f"speech_commands_test_set_{version}", archive_of(separate))
    assert corpus_at(path, words="yes").test_source == "testing_list.txt"
    assert len(server.requests) == 1
    commands = "yes,no,up,down,left,right,on,off,stop,go"
    corpus = corpus_at(path, words=commands)
    assert [u.word for u in corpus.splits["test"]] == ["_silence_", "_unknown_", "yes"]
    assert len(corpus.splits["train"]) == 5
    assert corpus.test_source == f"speech_commands_test_set_{version}.tar.gz"
    assert any("2 clips of testing_list.txt are not used" in note for note in corpus.notes)
    vocabulary = Vocabulary((*commands.split(","), UNKNOWN, SILENCE))
    assert protocol_name(corpus, vocabulary) == f"Speech Commands {version}, 12-class"
