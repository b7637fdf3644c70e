"""Decoding in int8, against the fp32 models that it is recorded from."""

import math
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from nmtflow import Translator
from nmtflow.alignment.learn import learn_lexicon
from nmtflow.batching.sequences import Sequences
from nmtflow.decoding import shortlist
from nmtflow.decoding.engine import Engine
from nmtflow.decoding.settings import SearchSettings
from nmtflow.int8.decoder import quantised
from nmtflow.int8.matrices import QuantisedMatrix
from nmtflow.kernels import int8_products, int8_program
from nmtflow.models.decoder import Ensemble, Shortlists
from nmtflow.ops.ranking import best_continuations, plain_best_continuations
from nmtflow.tokens import BOS, EOS
from tests.helpers import CHECKOUT, pairs_of, run, sides
from tests.test_models import SHAPES, random_model, random_pairs
from tests.test_search import BANNED, EACH_STRATEGY, Once

pytestmark = pytest.mark.skipif(not int8_products.SUPPORTED, reason="needs an x86 processor with AVX2")
MORE_SHAPES = [
    {"architecture": "transformer", "size": 144, "heads": 3},
    {"architecture": "transformer", "size": 6, "heads": 3},
    {"architecture": "rnn", "cell": "tanh"},
    {"architecture": "rnn", "cell": "irnn", "size": 8},
]
each_shape = pytest.mark.parametrize(
    "shape", SHAPES + MORE_SHAPES, ids=lambda shape: "-".join(map(str, shape.values()))
)


def check_products():
    """Every size of tile, with whole numbers that int8 holds exactly, up to its extremes."""
    random = np.random.default_rng(0)
    for rows, inputs, outputs in [(count, 19, 70) for count in range(1, 13)] + [(7, 2048, 3), (2, 1, 130)]:
        hidden, weight = (random.choice([-127, 127, 0, 5, -90], (count, inputs)) for count in (rows, outputs))
        hidden[:, 0] = weight[:, 0] = 127
        logits = torch.from_numpy(hidden @ weight.T) / 2**16
        packed = QuantisedMatrix(torch.from_numpy(weight).float() / 2**16).packed()
        out = np.empty((rows, outputs), np.float32)
        nothing = packed[:0], np.zeros(2, np.int64), np.zeros(rows, np.int64)
        int8_program.output_layer(hidden.astype(np.float32), inputs, packed, *nothing, out)
        np.testing.assert_allclose(out, logits.log_softmax(1), atol=5e-6)


def test_products_are_exact():
    check_products()


@pytest.mark.parametrize("feature", ["+avx2", "+avxvnni"])
def test_products_are_exact_on_older_processors(feature):
    if feature not in int8_products._FEATURES:
        pytest.skip("this processor cannot stand in for it")
    code = "from tests.test_int8 import *; check_products(); print(int8_products.FEATURE)"
    older = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": f"+avx,+avx2,+fma,{feature}"}
    assert run(sys.executable, "-c", code, cwd=CHECKOUT, env=older).stdout.strip() == feature


@torch.inference_mode()
def wander(decoder, numbers=range(12), shortlists=None):
    """Log-probabilities [steps, sentences, hypotheses, columns] along beams that are reordered at every step."""
    source, _ = random_pairs()
    random = np.random.default_rng(0)
    state = decoder.start(source.padded(np.array(numbers)))
    if shortlists:
        state, _ = decoder.narrowed(state, shortlists)
    parents = np.arange(len(numbers)).repeat(3)
    found = []
    for tokens in ([BOS] * 3, *random.integers(4, 37, (20, 3))):
        log_probabilities, state = decoder.step(state, parents, np.tile(tokens, len(numbers)))
        found.append(log_probabilities.unflatten(0, (-1, 3)))
        parents = (3 * np.arange(len(numbers))[:, None] + random.integers(0, 3, 3)).ravel()
    return torch.stack(found)


@each_shape
def test_int8_is_close_to_fp32_and_does_not_depend_on_the_batch(shape):
    model = random_model(shape).eval()
    fast = quantised(model)
    exact, together = wander(model), wander(fast)
    assert 0 < (together - exact).std() < 0.04 * exact.std()
    for numbers in ([0], [11, 3, 7]):
        assert torch.equal(wander(fast, numbers), together[:, numbers])


@each_shape
def test_attention_in_int8_is_close_to_fp32s(shape):
    model = random_model(shape).eval()
    fast, exact = (
        Engine(model, BANNED, 1, name).compute_attention([[5, 9, 30]], [[7, 8]])[0] for name in ("auto", "fp32")
    )
    assert fast.shape == (3, 4) and 0 < np.abs(fast - exact).max() < 0.05
    np.testing.assert_allclose(fast.sum(1), 1, atol=1e-5)


def test_a_shortlist_gives_its_own_tokens_shares():
    fast = quantised(random_model({}, 200).eval())
    common, own = np.array([EOS, 9, 5]), [np.arange(10, 150), np.array([], np.int64), np.array([199])]
    whole, narrow = wander(fast, [0, 1, 2]), wander(fast, [0, 1, 2], Shortlists(common, own))
    _, tokens = fast.narrowed(fast.start(np.full((3, 1), EOS)), Shortlists(common, own))
    for sentence, others in enumerate(own):
        scored = narrow[0, sentence, 0].isfinite().numpy()
        assert tokens[sentence, scored].tolist() == [*common, *others]
        expected = whole[:, sentence][..., tokens[sentence, scored]].log_softmax(2)
        assert torch.allclose(narrow[:, sentence][..., scored], expected, atol=1e-5)


def test_a_model_that_cannot_be_recorded_raises_instead_of_falling_back_to_fp32(monkeypatch):
    model = random_model({}).eval()
    assert quantised(Ensemble([model, model]))
    monkeypatch.setattr(
        model.decoder[0].feed_forward, "forward", lambda stream: stream.normed(model.decoder_gain).sin()
    )
    with pytest.raises(AttributeError, match="sin"):
        Engine(model, BANNED, 1).search([[4]], SearchSettings())


@pytest.mark.parametrize("insist", [False, True])
def test_explicit_int8_warns_on_an_unsupported_processor(monkeypatch, caplog, insist):
    monkeypatch.setattr("nmtflow.int8.decoder.SUPPORTED", False)
    assert quantised(random_model({}).eval(), insist) is None
    assert ("decoding in fp32" in caplog.text) == insist


def test_an_id_outside_the_vocabulary_is_refused():
    with pytest.raises(IndexError):
        Engine(random_model({}).eval(), BANNED, 1).search([[37]], SearchSettings())


@pytest.mark.parametrize("settings", EACH_STRATEGY, ids=str)
@pytest.mark.parametrize("members", [1, 2])
def test_rules_hold_with_a_shortlist(settings, members, monkeypatch):
    monkeypatch.setattr(shortlist, "COMMON_TOKENS", 3)
    pairs = Sequences.of([[4, 5], [4], [5]] * 9)
    model = random_model({}, 9).eval()
    decoder = model if members == 1 else Ensemble([model] * members)
    engine = Engine(decoder, [*BANNED, 7, 8], 0.01, lexicon=learn_lexicon(pairs, pairs, (9, 9), True))
    found = engine.search([[4, 5], [4, 5], [6]], SearchSettings(**settings), [Once(7), None, Once(8)])
    for hypotheses, counts in zip(found, [(1, 0), (0, 0), (0, 1)], strict=True):
        assert {(ids.count(7), ids.count(8)) for ids, _ in hypotheses} == {counts}
    assert [tokens.tolist() for tokens in engine.shortlister([[4], [6]], [[], [8]]).own] == [[], [6, 8]]


@pytest.mark.parametrize(
    "architecture", ["transformer", *(pytest.param(name, marks=pytest.mark.slow) for name in ("rnn", "tutorial"))]
)
def test_fast_decoding_gives_nearly_the_exact_text_on_any_threads(phrasebook_model, architecture, monkeypatch):
    monkeypatch.setattr(shortlist, "COMMON_TOKENS", 30)
    translator = Translator.load(phrasebook_model(architecture), "cpu")
    vocabulary = translator.vocabulary
    sizes = len(vocabulary.source), len(vocabulary.target)
    lexicon = learn_lexicon(*vocabulary.encode(*sides(pairs_of("train")[:3000])), sizes, vocabulary.joint)
    engine = replace(translator.engine, lexicon=lexicon)
    sources = [vocabulary.source.encode(line) for line, _ in pairs_of("test")[:100]]
    fast = engine.search(sources, SearchSettings())
    exact = engine.search(sources, SearchSettings(), exact=True)
    assert exact == replace(engine, precision="fp32").search(sources, SearchSettings()) != fast
    assert sum(one[0].ids == other[0].ids for one, other in zip(fast, exact, strict=True)) >= 92
    unlisted = engine.search(sources, SearchSettings(shortlist=False))
    assert unlisted == replace(engine, lexicon=None).search(sources, SearchSettings()) != fast
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    assert engine.search(sources, SearchSettings(), batch_size=7) == fast


@given(st.integers(0, 10**6), st.sampled_from([0.5, 3.0, math.inf]), st.integers(1, 40))
def test_the_ranking_kernel_agrees_with_plain_pytorch(seed, margin, size):
    random = np.random.default_rng(seed)
    sentences = np.sort(random.integers(0, 4, 9))
    log_probabilities = torch.from_numpy(random.normal(size=(9, size)).astype(np.float32))
    log_probabilities[torch.from_numpy(random.random((9, size)) < 0.1)] = -math.inf
    blocked = torch.from_numpy(random.random((4, size)) < 0.2)
    rivals = random.choice([-math.inf, 1.0], 4)
    arguments = log_probabilities, blocked, sentences, random.normal(size=9), random.integers(1, 30, 4), rivals, margin
    for found, expected in zip(best_continuations(*arguments), plain_best_continuations(*arguments), strict=True):
        np.testing.assert_allclose(found, expected)
