"""Neither a model directory nor the recorded settings reveal private text."""

import pytest

from nmtflow.errors import NmtflowError
from nmtflow.files import read_json, write_json, write_lines
from nmtflow.layout import IDS, REHEARSAL
from nmtflow.project.params import Params
from nmtflow.settings import parse
from nmtflow.stages.memory import TO_REHEARSE, note_what_is_learned
from nmtflow.text.made_up import load_lines, made_up_lines
from nmtflow.text.profile import Profile
from nmtflow.vocab.learn import adapt_vocabulary, learn_vocabulary
from nmtflow.vocab.settings import VocabSettings
from nmtflow.vocab.tokenizers import Vocabulary
from tests.helpers import pairs_of, sides, write_pairs

SOURCES = sides(pairs_of("train")[:300])[0]


def make_private_lines(word, sentence_count):
    """Repeats within a sentence, and copies of a sentence, must not count."""
    return 6 * [f"We like {word} {word}, {word}! {word} ({word}) {line}" for line in SOURCES[:sentence_count]]


@pytest.mark.parametrize("word", ["Zorblatt", "hunter", "Žižek", "Қасым", "龘"])
@pytest.mark.parametrize("sentence_count", [1, 4, 5])
def test_a_word_is_stored_only_if_five_sentences_have_it(word, sentence_count):
    lines = SOURCES + make_private_lines(word, sentence_count)
    profile = Profile.learn(lines)
    assert (word in profile.words + profile.alphabet) == (sentence_count == 5)
    assert (word in "".join(made_up_lines(lines))) == (sentence_count == 5)


def test_a_profile_does_not_depend_on_corpus_order():
    assert Profile.learn(SOURCES) == Profile.learn(SOURCES[::-1])


def test_fine_tuning_drops_the_rare_words_of_a_format_1_profile(tmp_path):
    texts, settings = write_pairs(tmp_path / "train", pairs_of("train")[:300]), VocabSettings(size=400)
    learn_vocabulary(texts, settings).save(tmp_path)
    stored = {"format_version": 1, "alphabet": "the龘", "words": "the Zorblatt", "tags": [], "complete": True}
    write_json(tmp_path / "text.json", stored)
    parent = Vocabulary.load(tmp_path)
    assert "Zorblatt" in parent.profile.forms
    child, _ = adapt_vocabulary(parent, texts, ("en", "fr"), settings, [])
    assert "Zorblatt" not in child.profile.words and "龘" not in child.profile.alphabet


@pytest.mark.parametrize(
    ("header", "is_inherited"), [({"format_version": 1}, False), ({"min_sentence_count": 5}, True)]
)
def test_a_format_1_rehearsal_file_is_rehearsed_but_not_inherited(tmp_path, monkeypatch, header, is_inherited):
    monkeypatch.chdir(tmp_path)
    write_lines(tmp_path / "train.en", SOURCES)
    write_json(IDS / "texts.json", ["train.en"])
    write_json(tmp_path / "parent/config.json", {"languages": ["en", "fr"]})
    write_json(tmp_path / "parent" / REHEARSAL, {"format_version": 2, "lines": 400 * ["ask Zorblatt"]} | header)
    note_what_is_learned(tmp_path, tmp_path / "parent", ("en", "fr"), [])
    assert "Zorblatt" in (tmp_path / TO_REHEARSE).read_text()
    assert ("ask Zorblatt" in load_lines(tmp_path)) == is_inherited
    assert read_json(tmp_path / REHEARSAL)["min_sentence_count"] == 5


@pytest.mark.parametrize(
    "suffix",
    ["?code=SECRET", "?pass=SECRET", "?dl=1&access=SECRET", "?SECRET", "?download=SECRET", "#SECRET", ";id=SECRET"],
)
@pytest.mark.parametrize("setting", ["train", "archives", "glossary"])
def test_a_query_value_that_may_be_a_credential_is_refused(suffix, setting):
    url = f"https://host/a.tsv{suffix}"
    values = {
        "train": {"corpus": {"train": url}},
        "archives": {"corpus": {"train": "text", "archives": [{"url": url}]}},
        "glossary": {"corpus": {"train": "text"}, "glossary": url},
    }
    with pytest.raises(NmtflowError, match=r"~/\.netrc") as error:
        parse(Params, values[setting])
    assert "SECRET" not in str(error.value)


@pytest.mark.parametrize(
    "query", ["", "?download=true", "?raw=1&v=2", "?sequence=3&isAllowed=y", "?f=a/v1/en-fr.txt.zip"]
)
def test_a_public_query_is_accepted(query):
    params = parse(Params, {"corpus": {"train": f"https://host/a.zip{query}"}, "protect": [r"https://[^ ]+\?q=\w+"]})
    assert params.corpus.train[0].path.endswith(f"a.zip{query}")
