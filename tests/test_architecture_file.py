import json

import pytest

from kws_jax.architecture_file import as_text, described, read_architecture
from kws_jax.config import validated
from kws_jax.config_file import read_config
from kws_jax.errors import UserError
from kws_jax.models.architecture import Layout, search_space
from kws_jax.models.candidates import CANDIDATES, PAPER_CANDIDATES
from kws_jax.search.derive import random_architecture
from kws_jax.tasks.search_space import make_architecture

LAYOUT = Layout(3, 6, stem_strides=((2, 2),), cell_pools=((1, 1), (2, 1)), widening=1.5)
FIXED = random_architecture(search_space(LAYOUT, PAPER_CANDIDATES), 2, [], seed=0)
CONTENTS = described(FIXED)
FIRST, *OTHERS = CONTENTS["edges"]


@pytest.fixture
def file(tmp_path):
    (tmp_path / "architecture.json").write_text(as_text(CONTENTS))
    return tmp_path / "architecture.json"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_is_the_same_however_an_editor_saved_it(file, encoding):
    assert read_architecture(file) == read_architecture(file.parent) == FIXED
    edges = [edge | {"operation": edge["operation"].upper()} for edge in CONTENTS["edges"][::-1]]
    text = json.dumps(CONTENTS | {"edges": edges, "note": "mine"}, indent="\t")
    file.write_text(text, encoding, newline="\r\n")
    assert read_architecture(file) == FIXED


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"format_version": 2}, "format_version"),
        ({"channels": "six"}, '"channels" must be a whole number'),
        ({"edges": None}, 'no list of "edges"'),
        ({"edges": OTHERS}, "no edge leads to node 1 of cell 0"),
        ({"edges": [FIRST, FIRST, *OTHERS]}, "join the same nodes"),
        ({"edges": [FIRST | {"source": 1}, *OTHERS]}, '"source" < "target"'),
        ({"edges": [FIRST | {"cell": 2}, *OTHERS]}, '"cell" from 0 to 1'),
        ({"edges": ["conv_3x3"]}, 'needs an "operation"'),
        ({"note": " " * 10**7}, "over 8 MB"),
    ],
)
def test_a_wrong_file_is_refused_with_its_cause(file, changes, cause):
    file.write_text(json.dumps(CONTENTS | changes))
    with pytest.raises(UserError, match=cause):
        read_architecture(file)


def test_a_users_candidate_may_have_capitals(file, monkeypatch):
    monkeypatch.setitem(CANDIDATES, "MySkip", CANDIDATES["skip"])
    file.write_text(json.dumps(CONTENTS | {"edges": [FIRST | {"operation": "MySkip"}, *OTHERS]}))
    config = read_config("darts_kws", {"model.architecture": str(file)})
    cells = make_architecture(config, read_architecture(file).candidates)
    assert cells.edges[0].candidates == ("MySkip",) and cells.edges[1:] == FIXED.edges[1:]


def test_the_file_sets_the_layout_and_a_flag_may_not_contradict_it(file):
    edited = read_config("darts_asr")
    edited.model.architecture = str(file)
    assert validated(edited).model.cell_pools == LAYOUT.cell_pools
    flags = {"model.architecture": str(file), "model.cell_pools": "[[1,1],[2,1]]"}
    assert read_config("darts_kws", flags).model.channels == 6
    with pytest.raises(UserError, match=r"has model\.channels=6: change it in that file"):
        read_config("darts_kws", flags | {"model.channels": "8"})
