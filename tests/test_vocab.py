from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nmtflow.batching.sequences import Sequences
from nmtflow.corpus.lines import read_lines, tidy
from nmtflow.errors import NmtflowError
from nmtflow.files import write_lines
from nmtflow.tokens import EOS, RESERVED, UNK
from nmtflow.vocab.encode import encode_file
from nmtflow.vocab.learn import coverage, sample_words
from nmtflow.vocab.tokenizers import Vocabulary
from tests.helpers import SHARED, needs_shared, pairs_of, tokenizer_for

LINES = [pair[0] for pair in pairs_of("train")[:5000]] + ["Œuvre à Łódź 1987"]
LOSSLESS = {kind: tokenizer_for(LINES, kind=kind, size=500) for kind in ("bpe", "unigram", "char")}
AWKWARD = ["Œuvre à Łódź 1987", "🦄", "10\xa0m² … ½", "use </s> or <pad> or _EOS or <unk> here", "▁a▁ ▁▁b", "<0x0A>"]


@pytest.mark.parametrize("kind", LOSSLESS)
@given(text=st.sampled_from(AWKWARD) | st.text() | st.text("a ▁\n"))
def test_subwords_round_trip_and_text_is_never_a_reserved_id(kind, text):
    ids = LOSSLESS[kind].encode(text)
    assert LOSSLESS[kind].decode(ids) == text
    assert all(number >= len(RESERVED) for number in ids)


def test_reserved_names_in_text_are_ordinary_words():
    tokenizer = tokenizer_for(["use _EOS or _PAD"], kind="word")
    assert min(tokenizer.encode("use _EOS or _PAD")) >= len(RESERVED)


@pytest.mark.parametrize("kind", ["bpe", "unigram", "word"])
def test_a_size_beyond_the_text_shrinks_and_a_tiny_one_is_refused(kind, caplog):
    caplog.set_level("INFO")
    tokenizer = tokenizer_for(LINES[:50], kind=kind, size=40_000)
    assert f"gives {len(tokenizer)} entries" in caplog.text and len(tokenizer) < 2000
    with pytest.raises(NmtflowError, match=r"vocab\.size is 5"):
        tokenizer_for(LINES[:50], kind=kind, size=5)


@pytest.mark.parametrize("kind", LOSSLESS)
def test_an_alphabet_larger_than_the_vocabulary_falls_back_to_bytes(kind):
    lines = ["".join(map(chr, range(0x4E00 + start, 0x4E00 + start + 300))) for start in range(0, 3000, 100)]
    tokenizer = tokenizer_for(lines, kind=kind, size=600)
    assert len(tokenizer) <= 600 and tokenizer.decode(tokenizer.encode(lines[0])) == lines[0]


@pytest.mark.parametrize("kind", [*LOSSLESS, "word"])
def test_symbols_are_never_split(kind):
    tokenizer = tokenizer_for(LINES[:200], kind=kind, size=400, symbols=["{user.0}"])
    assert "{user.0}" in [tokenizer.pieces[number] for number in tokenizer.encode("hi {user.0}, bye")]


def test_words_follow_the_tutorial_and_are_detokenised(tmp_path):
    text = 'L\'an 1987, il dit: "oui" (enfin).'
    tokenizer = tokenizer_for([text, "il il"], kind="word", normalize_digits=True)
    assert " ".join(tokenizer.split(text)) == 'L \' an 0000 , il dit : " oui " ( enfin ) .'
    assert tokenizer.pieces[4] == "il" and tokenizer.encode("zut") == [UNK]
    assert tokenizer.decode(tokenizer.encode(text)) == text.replace("1987", "0000")
    assert coverage(tokenizer, {"il": 3, "zut": 1})["unknown_rate"] == 0.25
    Vocabulary(tokenizer, LOSSLESS["bpe"]).save(tmp_path)
    assert Vocabulary.load(tmp_path).source == tokenizer


def test_the_sample_draws_evenly_from_a_sorted_corpus(tmp_path):
    write_lines(tmp_path / "text", [f"topic{number // 50_000} {'x' * 20}" for number in range(200_000)])
    counts = sample_words(tmp_path / "text", 2000)
    assert all(400 < counts[f"topic{number}"] < 600 for number in range(4))


def assert_file_encodes_as_sentencepiece_does(folder, lines, size):
    tokenizer = tokenizer_for(lines[::2], size=size)
    write_lines(folder / "text", lines)
    encode_file(folder / "text", tokenizer, folder / "ids")
    stored, expected = Sequences.open(folder / "ids"), tokenizer.processor.encode(lines)
    assert stored.ids.tolist() == [number for ids in expected for number in (*ids, EOS)]
    assert np.array_equal(stored.lengths(), [len(ids) + 1 for ids in expected])


def test_the_word_cache_gives_sentencepieces_ids(tmp_path):
    assert_file_encodes_as_sentencepiece_does(tmp_path, [*LINES, "", *AWKWARD[:4]], 600)


@needs_shared
def test_the_word_cache_gives_sentencepieces_ids_on_news(tmp_path):
    lines = list(map(tidy, read_lines(SHARED / "data/parallel/nc-5k.fr")))
    assert_file_encodes_as_sentencepiece_does(tmp_path, lines, 8000)


@given(st.lists(st.text(st.sampled_from("ab é\t\xa0\u202f\u2028\x85\x1c\ufeff中"), max_size=12), max_size=8))
def test_words_are_counted_as_the_tidied_lines_have_them(tmp_path_factory, lines):
    write_lines(path := tmp_path_factory.getbasetemp() / "counted", ["first", *lines])
    assert sample_words(path, 100) == Counter(filter(None, " ".join(map(tidy, ["first", *lines])).split(" ")))
