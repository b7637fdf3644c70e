import pickle

import numpy as np
import pytest
import safetensors.numpy

from nmtflow.alignment.learn import learn_lexicon
from nmtflow.alignment.lexicon import Lexicon
from nmtflow.batching.sequences import Sequences
from nmtflow.errors import NmtflowError

WORDS = 200
SIZES = (WORDS, 2 * WORDS + 1)
PARTICLE = 2 * WORDS  # a target word that translates nothing


def translated(source):
    """Each word becomes its own, the first two change places, and a particle follows them."""
    first, second, *rest = (word + WORDS for word in source)
    return [second, first, PARTICLE, *rest]


@pytest.fixture(scope="module")
def corpus():
    random = np.random.default_rng(1)
    sources = [(4 + random.choice(WORDS - 4, random.integers(3, 12), replace=False)).tolist() for _ in range(1500)]
    return Sequences.of([*sources, []]), Sequences.of([*map(translated, sources), [PARTICLE]])


@pytest.fixture(scope="module")
def lexicon(corpus):
    return learn_lexicon(*corpus, SIZES, shared_ids=False)


def test_each_word_finds_its_translation(lexicon):
    ids, probabilities = lexicon.likeliest(3)
    assert ids[4:, 0].tolist() == list(range(WORDS + 4, 2 * WORDS))
    assert (np.diff(probabilities) <= 0).all()
    assert not probabilities[:4].any()


def test_links_follow_the_words_and_not_the_diagonal(lexicon):
    source = [10, 20, 30, 40]
    assert lexicon.links(source, translated(source)) == [(0, 1), (1, 0), (2, 3), (3, 4)]
    assert lexicon.links(source, [WORDS + 50, WORDS + 60]) == []
    assert lexicon.links([], [PARTICLE]) == []


def test_a_padded_batch_gets_the_links_of_its_pairs(corpus, lexicon):
    sources, targets = (side.padded(np.arange(20)) for side in corpus)
    for links, length in zip(lexicon.batch_links(sources, targets), corpus[0].lengths(0, 20) - 1, strict=True):
        assert links[:length].tolist() == [1, 0, *range(3, length + 1)]
        assert (links[length:] == -1).all()


def test_the_same_pairs_give_the_same_file_which_loads_whole(corpus, lexicon, tmp_path):
    lexicon.save(tmp_path / "a")
    learn_lexicon(*corpus, SIZES, shared_ids=False).save(tmp_path / "b")
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
    for copy in Lexicon.load(tmp_path / "a"), pickle.loads(pickle.dumps(lexicon)):
        assert copy.links([10, 20, 30], translated([10, 20, 30])) == [(0, 1), (1, 0), (2, 3)]


def test_a_newer_or_damaged_file_is_refused(tmp_path):
    safetensors.numpy.save_file({}, tmp_path / "newer", {"format_version": "2"})
    with pytest.raises(NmtflowError, match="has format 2"):
        Lexicon.load(tmp_path / "newer")
    (tmp_path / "cut").write_bytes(b"cut")
    with pytest.raises(NmtflowError, match="damaged"):
        Lexicon.load(tmp_path / "cut")


def test_a_corpus_without_a_usable_pair_gives_an_empty_lexicon():
    lexicon = learn_lexicon(Sequences.of([[]]), Sequences.of([[5]]), (8, 8), shared_ids=False)
    assert not lexicon.likeliest(2)[1].any()
