"""The search with static shapes against the search on the host."""

import copy

import numpy as np
import pytest
import torch

from nmtflow import LanguageModel, Translator
from nmtflow.decoding import placement
from nmtflow.decoding.automata import UNCONSTRAINED, RuleTable
from nmtflow.decoding.engine import Engine
from nmtflow.decoding.gpu_search import GpuSearch
from nmtflow.decoding.marks import EachMarkOnce, NotEmpty
from nmtflow.decoding.settings import SearchSettings
from nmtflow.decoding.static_search import SearchBatch, StaticBeamSearch
from nmtflow.ops.dispatch import enable_triton
from nmtflow.text.marks import Order
from nmtflow.text.spans import Role, Span, Spans
from nmtflow.tokens import EOS
from tests import tiny_pretrained
from tests.gpu.helpers import CPU, DEVICE, LaunchCounter
from tests.helpers import CHECKOUT, pairs_of, sides
from tests.test_models import each_shape, random_model

PLACEHOLDERS = [30, 31, 32, 33]
BANNED = [0, 1, 3, *PLACEHOLDERS]
SOURCES = [np.random.default_rng(length).integers(4, 37, length).tolist() for length in (1, 9, 4, 14, 2)]


def create_rule(*roles):
    spans = Spans()
    keys = [spans.hide(Span(role, "b", name="b")) for role in roles]
    return EachMarkOnce(Order(keys, spans), {key: PLACEHOLDERS[index % 4] for index, key in enumerate(keys)}, EOS)


def create_model(shape):
    model = random_model(shape).eval()
    model.output_weight.data[EOS] *= 3  # so that hypotheses end at many lengths
    return model


@pytest.fixture
def compare_searches(monkeypatch):
    """Returns how many sentences the static search served, after asserting that it agrees with the host's."""

    def compare(model, sources, rules=None, uses_triton=False, batch_size=None, **options):
        settings, served = SearchSettings(**options), []
        expected = Engine(model, BANNED, 0.5, "fp32").search(sources, settings, rules)

        def count_sentences(self, *arguments, search=StaticBeamSearch.search):
            results = search(self, *arguments)
            served.extend(filter(None, results))
            return results

        with monkeypatch.context() as patch:
            patch.setattr("nmtflow.decoding.engine.is_on_gpu", lambda decoder: True)
            patch.setattr("nmtflow.decoding.gpu_search.supports_triton", lambda device: uses_triton)
            patch.setattr(GpuSearch, "_check", lambda self, search: None)
            patch.setattr(StaticBeamSearch, "search", count_sentences)
            engine = Engine(copy.deepcopy(model).to(DEVICE), BANNED, 0.5, "fp32", placeholders=PLACEHOLDERS)
            actual = engine.search(sources, settings, rules, batch_size=batch_size)
        for ours, theirs in zip(actual, expected, strict=True):
            assert [ids for ids, _ in ours] == [ids for ids, _ in theirs]
            assert [score for _, score in ours] == pytest.approx([score for _, score in theirs], abs=2e-3)
        return len(served)

    return compare


@each_shape
@pytest.mark.parametrize(
    "options", [{"beam": 1}, {"beam": 4, "margin": 0.7}, {"n_best": 6, "length_penalty": 0.5}, {"beam": 50}], ids=str
)
def test_static_search_finds_what_the_host_finds(compare_searches, shape, options):
    assert compare_searches(create_model(shape), SOURCES, **options) == len(SOURCES)


@pytest.mark.slow
@each_shape
def test_search_through_the_kernels_finds_what_the_host_finds(compare_searches, shape):
    model, rules = create_model(shape | {"layers": 1}), [None, create_rule(Role.WORD)]
    assert compare_searches(model, SOURCES[:2], rules, uses_triton=True, beam=2) == 2


@pytest.mark.parametrize("options", [{}, {"n_best": 4}, {"batch_size": 2}], ids=str)
def test_placeholder_rules_apply_on_the_device(compare_searches, options):
    nested = create_rule(Role.WORD, Role.OPEN, Role.NUMBER, Role.CLOSE)
    sharing_tokens = create_rule(*[Role.WORD] * 6)
    rules = [create_rule(Role.WORD), nested, None, sharing_tokens, NotEmpty(str, EOS)]
    assert compare_searches(create_model({}), SOURCES, rules, **options) == 4


@pytest.mark.parametrize("uses_triton", [False, pytest.param(True, marks=pytest.mark.cuda)])
@pytest.mark.parametrize("family", ["marian", "t5", "nllb"])
def test_static_search_serves_pretrained_models(compare_searches, family, uses_triton, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    directory = tiny_pretrained.build(family, tmp_path / "hf/tiny")
    model = Translator.load(f"hf:{directory}:en:fr", "cpu").model
    assert compare_searches(model, SOURCES, uses_triton=uses_triton, n_best=2) == len(SOURCES)
    if uses_triton:
        assert GpuSearch(model.to(DEVICE), BANNED, [], model.half_precision)._search.uses_triton


def test_rule_with_too_many_states_is_searched_on_the_host(compare_searches, monkeypatch):
    monkeypatch.setattr("nmtflow.decoding.automata.MAX_RULE_STATES", 4)
    rules = [create_rule(*[Role.WORD] * count) for count in (3, 2, 4, 1, 1)]
    assert compare_searches(create_model({}), SOURCES, rules) == 3


def test_caches_grow_and_batch_shrinks_during_a_search(compare_searches):
    generator = np.random.default_rng(0)
    sources = [generator.integers(4, 37, generator.integers(1, 4)).tolist() for _ in range(60)] + [[5] * 60]
    model = random_model({"rotary": True}).eval()
    model.output_weight.data[EOS] *= 0  # long outputs of short sources
    assert compare_searches(model, sources, beam=2) == len(sources)


def test_batch_that_does_not_fit_is_halved(compare_searches, monkeypatch):
    def fail_above_two(self, batch, *arguments, start=StaticBeamSearch._start):
        if len(batch.source) > 2:
            raise torch.OutOfMemoryError
        start(self, batch, *arguments)

    monkeypatch.setattr(StaticBeamSearch, "_start", fail_above_two)
    assert compare_searches(create_model({}), SOURCES) == len(SOURCES)


@each_shape
@pytest.mark.parametrize("uses_triton", [False, True])
@torch.no_grad()
def test_no_search_step_reads_from_the_device(monkeypatch, shape, uses_triton):
    """Meta tensors have no values, so reading one raises."""
    monkeypatch.setattr("nmtflow.ops.cuda.launch", lambda *arguments, **constants: None)
    search = StaticBeamSearch(random_model(shape).eval().to("meta"), BANNED, [EOS], torch.float16, uses_triton)
    inputs = np.array([[4, 5, 2], [6, 2, 0]]), np.array([30, 30]), RuleTable([EOS]), np.full(2, UNCONSTRAINED)
    with LaunchCounter() as counter, enable_triton(uses_triton):
        search._start(SearchBatch(*inputs), SearchSettings())
        search.run_step(2)
    assert search.state.scores.is_meta and counter.count


@each_shape
def test_batched_attention_equals_that_of_single_steps(shape):
    model, targets = create_model(shape), [[*source[::-1], 7] for source in SOURCES]
    batched = Engine(copy.deepcopy(model).to(DEVICE), BANNED, 1, "fp32").compute_attention(SOURCES, targets)
    for source, target, actual in zip(SOURCES, targets, batched, strict=True):
        state, expected = model.start(np.array([[*source, EOS]])), []
        for token in (model.special.start, *target):
            with torch.no_grad():
                _, state = model.step(state, np.array([0]), np.array([token]), layers := [])
            expected.append(torch.cat(layers).mean((0, 1)))
        np.testing.assert_allclose(actual, torch.stack(expected), atol=1e-4)


def test_auto_device_starts_the_gpu_only_when_that_repays(monkeypatch):
    monkeypatch.setattr(placement, "pick_device", lambda name: torch.device("meta"))
    monkeypatch.setattr(torch, "get_num_threads", lambda: 8)
    sentence, corpus = np.array([25]), np.full(100_000, 25)
    small, large = (placement.DevicePlacement(torch.nn.Linear(1, 1)) for _ in range(2))
    small._weight_count, large._weight_count = 2e6, 60e6

    def is_on_gpu(chooser, lengths, uses_host_search=False):
        return chooser.select_decoder(lengths, 5, True, uses_host_search).weight.device != CPU

    assert [is_on_gpu(large, lengths) for lengths in (sentence, corpus, sentence)] == [False, True, True]
    assert [is_on_gpu(small, lengths) for lengths in (sentence, corpus, sentence)] == [False, True, False]
    # A seeded sample must not depend on earlier requests.
    assert [is_on_gpu(large, lengths, True) for lengths in (corpus[:100], corpus)] == [False, True]


@pytest.mark.cuda
@pytest.mark.parametrize("architecture", ["transformer", "rnn", "tutorial"])
def test_gpu_translates_as_the_cpu_does(phrasebook_model, architecture, caplog):
    sources = sides(pairs_of("test"))[0]
    cpu, gpu = (
        Translator.load(phrasebook_model(architecture), device).translate(sources) for device in ("cpu", "cuda")
    )
    assert sum(map(str.__eq__, cpu, gpu)) >= 0.98 * len(sources)
    assert "failed their check" not in caplog.text


@pytest.mark.cuda
def test_language_model_scores_and_samples_on_the_gpu():
    cpu, gpu = (LanguageModel.load(CHECKOUT / "tests/stored/format-1/lm", device) for device in ("cpu", "cuda"))
    assert gpu.score(["a b c"]) == pytest.approx(cpu.score(["a b c"]), rel=1e-3)
    assert gpu.sample("a", 2, 5)[0].startswith("a")
