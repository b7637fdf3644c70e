"""Search, sampling, rules and ensembles, on random models."""

import itertools
import math
from dataclasses import dataclass

import numpy as np
import pytest
import torch

from nmtflow.batching.sequences import Sequences
from nmtflow.decoding.beam import Beam, Finished
from nmtflow.decoding.engine import Engine
from nmtflow.decoding.rules import Constraints
from nmtflow.decoding.scoring import sentence_scores
from nmtflow.decoding.search import search
from nmtflow.decoding.settings import SearchSettings
from nmtflow.decoding.strategies import BeamSearch
from nmtflow.models.decoder import Decoder, Ensemble
from nmtflow.tokens import BOS, EOS, PAD, UNK, SpecialTokens
from tests.test_models import each_shape, either_path, random_model  # noqa: F401

BANNED = [PAD, BOS, UNK]
EACH_STRATEGY = [{"beam": 1}, {"beam": 5}, {"n_best": 7}, {"sample": True, "n_best": 7}]


def searched(decoder, sources, rules=None, banned=BANNED, batch_size=128, **settings):
    engine = Engine(decoder, banned, length_ratio=0.01, precision="fp32")  # so the limit is 10 tokens
    return engine.search(sources, SearchSettings(**settings), rules, batch_size=batch_size)


def scores_of(decoder, source, outputs):
    return sentence_scores(decoder, Sequences.of([source] * len(outputs)), Sequences.of(outputs))


@torch.inference_mode()
def next_log_probabilities(decoder, source, output):
    state = decoder.start(np.array([[*source, EOS]]))
    for token in (BOS, *output):
        log_probabilities, state = decoder.step(state, np.array([0]), np.array([token]))
    return log_probabilities[0].clone()


def assert_exhaustive(decoder):
    sources = [[4, 5, 6], [6]]
    outputs = [list(ids) for length in range(4) for ids in itertools.product([4, 5, 6], repeat=length)]
    with torch.inference_mode():
        state = decoder.start(Sequences.of(sources).padded(np.arange(2)))
    constraints = Constraints(decoder, np.array([3, 3]), BANNED)
    found = search(decoder, state, BOS, BeamSearch(), constraints, Finished(2, EOS, SearchSettings(n_best=40)))
    for source, hypotheses in zip(sources, found, strict=True):
        scored = zip(outputs, scores_of(decoder, source, outputs), strict=True)
        expected = sorted(scored, key=lambda pair: -pair[1] / (len(pair[0]) + 1))
        assert [ids for ids, _ in hypotheses] == [ids for ids, _ in expected]
        assert [score for _, score in hypotheses] == pytest.approx([score for _, score in expected], abs=1e-4)


@each_shape
@pytest.mark.usefixtures("either_path")
def test_a_wide_beam_is_exhaustive_and_its_scores_are_the_scorers(shape):
    assert_exhaustive(random_model(shape, 7).eval())


def test_an_ensemble_averages_its_members_probabilities():
    members = [random_model({"architecture": name}, 7).eval() for name in ("transformer", "rnn", "tutorial")]
    each = torch.stack([next_log_probabilities(member, [4, 5], [6]).exp() for member in members])
    assert torch.allclose(next_log_probabilities(Ensemble(members), [4, 5], [6]).exp(), each.mean(0), atol=1e-6)
    assert_exhaustive(Ensemble(members))


@each_shape
def test_beam_one_and_the_narrowest_sampling_are_greedy(shape):
    model, source = random_model(shape).eval(), [9, 8, 7]
    greedy = []
    while len(greedy) < 10:
        token = int(next_log_probabilities(model, source, greedy).index_fill(0, torch.tensor(BANNED), -1e9).argmax())
        if token == EOS:
            break
        greedy.append(token)
    for settings in ({"beam": 1}, {"sample": True, "top_k": 1}, {"sample": True, "top_p": 1e-6}):
        assert searched(model, [source], **settings)[0][0].ids == greedy


def test_samples_follow_the_tempered_distribution():
    model = random_model({}, 7).eval()
    expected = (next_log_probabilities(model, [4], [])[[EOS, 4, 5, 6]] / 2).softmax(0)
    [samples] = searched(model, [[4]], sample=True, n_best=1000, temperature=2)
    firsts = [[*sample.ids, EOS][0] for sample in samples]
    assert [firsts.count(token) / 1000 for token in (EOS, 4, 5, 6)] == pytest.approx(expected.tolist(), abs=0.05)


def test_samples_do_not_depend_on_the_batch():
    model, sources = random_model({}).eval(), [[4], [4], [5, 6, 7], [8, 9]]
    alone, together = (searched(model, sources, sample=True, batch_size=size) for size in (1, 4))
    assert [found[0].ids for found in alone] == [found[0].ids for found in together]
    assert alone[0][0].ids != alone[1][0].ids


@dataclass
class Once:
    """Wants a token exactly once, and makes every other token cost `price` until then."""

    token: int
    price: float = 30.0
    vocabulary: int = 9

    @property
    def allowed(self):
        return [self.token]

    def start(self):
        return False

    def advance(self, seen, token):
        return seen or token == self.token

    def penalties(self, seen):
        if seen:
            return {self.token: math.inf, 4: 0.5}
        return {other: self.price for other in range(self.vocabulary) if other != self.token} | {EOS: math.inf}


@pytest.mark.parametrize("settings", EACH_STRATEGY, ids=str)
def test_a_rule_steers_its_own_sentence_and_leaves_the_scores_the_models(settings):
    model, sources, banned = random_model({}, 9).eval(), [[4, 5], [4, 5], [6]], [*BANNED, 7, 8]
    found = searched(model, sources, [Once(7), None, Once(8)], banned, **settings)
    for source, hypotheses, counts in zip(sources, found, [(1, 0), (0, 0), (0, 1)], strict=True):
        outputs = [ids for ids, _ in hypotheses]
        assert {(ids.count(7), ids.count(8)) for ids in outputs} == {counts}
        assert [score for _, score in hypotheses] == pytest.approx(scores_of(model, source, outputs), abs=1e-4)
    unruled = searched(model, sources, None, banned, **settings)
    assert [ids for ids, _ in found[1]] == [ids for ids, _ in unruled[1]]


@pytest.mark.parametrize("settings", EACH_STRATEGY, ids=str)
def test_a_rule_that_never_allows_the_end_is_overruled_at_the_limit(settings):
    class Endless(Once):
        def penalties(self, seen):
            return {EOS: math.inf}

    [found] = searched(random_model({}, 9).eval(), [[4]], [Endless(4)], **settings)
    assert {len(ids) for ids, _ in found} == {10}


@pytest.mark.parametrize(("at_equal_length", "expected"), [(False, -3), (True, -4.5)])
def test_an_ended_hypothesis_can_be_compared_at_the_length_of_the_live_ones(at_equal_length, expected):
    finished = Finished(1, EOS, SearchSettings(), at_equal_length)
    beam = Beam.start(np.array([0]), BOS).extended(np.array([0]), np.array([4]), np.array([-1.0]))
    live = finished.collect(beam.extended(np.array([0, 0]), np.array([EOS, 5]), np.array([-3.0, -5.0])))
    assert finished.rivals(live).tolist() == [expected]


def test_search_takes_its_special_tokens_from_the_decoder():
    class Countdown(Decoder):
        """Says the token below the last one. It starts at 5 and ends with 1."""

        special = SpecialTokens(padding=6, start=5, end=1)
        vocabulary_size = 7
        device = torch.device("cpu")
        score = None

        def start(self, source):
            assert source.tolist() == [[0, 0, 1], [0, 1, 6]]

        def step(self, state, parents, tokens, attention=None):
            return (20 * torch.eye(7)[tokens - 1]).log_softmax(1), state

    assert [found[0].ids for found in searched(Countdown(), [[0, 0], [0]], banned=[])] == [[4, 3, 2]] * 2
