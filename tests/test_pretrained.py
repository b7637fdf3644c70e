"""`hf:` models, against `transformers` itself. Only the test of t5-small uses a download, and only if it is there."""

import json
import shutil
from functools import cache

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers

from nmtflow import NmtflowError, Translator, errors
from nmtflow.batching.batches import batch_of
from nmtflow.batching.buckets import make_buckets
from nmtflow.batching.settings import BucketSettings
from nmtflow.decoding.export import export_ctranslate2
from nmtflow.decoding.settings import SearchSettings
from nmtflow.models.store import save_model
from nmtflow.pretrained.hub import fetch_pretrained
from nmtflow.pretrained.settings import HubName
from nmtflow.tokens import BOS, UNK
from nmtflow.training.adapters import AdaptedTranslator
from nmtflow.training.checkpoints import Checkpoints
from nmtflow.training.loop import train
from nmtflow.training.settings import TrainSettings
from nmtflow.training.translation import TranslationData, translation_job
from nmtflow.vocab.characters import extended
from tests import tiny_pretrained
from tests.gpu.helpers import LaunchCounter
from tests.helpers import CHECKOUT, pairs_of, sides

pytestmark = pytest.mark.filterwarnings("ignore:Recommended")
SOURCES, TARGETS = sides(pairs_of("test")[:6])
T5_TASK = "translate English to French: "
# How the documentation of `transformers` asks each family for English to French.
PROMPTS = {"marian": ">>fra<< ", "t5": T5_TASK, "gated t5": T5_TASK, "m2m100": "", "nllb": ""}
CODES = {"m2m100": {"src_lang": "en", "tgt_lang": "fr"}, "nllb": {"src_lang": "eng_Latn", "tgt_lang": "fra_Latn"}}
each_family = pytest.mark.parametrize("family", tiny_pretrained.FAMILIES)


@pytest.fixture(scope="module", autouse=True)
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="module")
def folder_of(tmp_path_factory):
    return cache(lambda family: tiny_pretrained.build(family, tmp_path_factory.mktemp("hf") / "tiny"))


@pytest.fixture(scope="module")
def translator_of(folder_of):
    return cache(lambda family: Translator.load(f"hf:{folder_of(family)}:en:fr", "cpu"))


def greedy_pieces(translator, sources):
    vocabulary = translator.vocabulary
    found = translator.engine.search(list(map(vocabulary.source.encode, sources)), SearchSettings(beam=1))
    return [[vocabulary.target.pieces[number] for number in ranked[0].ids] for ranked in found]


@torch.no_grad()
def check_against_transformers(translator, place, family):
    tokenizer = transformers.AutoTokenizer.from_pretrained(place, **CODES.get(family, {}))
    network = transformers.AutoModelForSeq2SeqLM.from_pretrained(place).eval()
    forced = 1 if family in CODES else 0  # the target's language code is given, not predicted
    ours = translator.vocabulary.target
    allowed = set(ours.pieces) - {ours.pieces[number] for number in ours.banned}
    allowed_ids = {number for piece, number in tokenizer.get_vocab().items() if piece in allowed}
    scores = translator.score(SOURCES, TARGETS)
    outputs = greedy_pieces(translator, SOURCES)
    for source, target, score, output in zip(SOURCES, TARGETS, scores, outputs, strict=True):
        inputs = tokenizer(PROMPTS[family] + source, text_target=target, return_tensors="pt")
        log_probabilities = network(**inputs).logits[0].log_softmax(1)
        labels = inputs.pop("labels")[0]
        assert score == pytest.approx(log_probabilities[range(len(labels)), labels][forced:].sum().item(), rel=1e-4)
        start = torch.tensor([[network.config.decoder_start_token_id, *labels[:forced]]])
        suppressed = [number for number in range(network.config.vocab_size) if number not in allowed_ids]
        options = {"max_new_tokens": len(output), "suppress_tokens": suppressed, "num_beams": 1}
        generated = network.generate(**inputs, decoder_input_ids=start, **options)
        assert tokenizer.convert_ids_to_tokens(generated[0, 1 + forced :]) == output


@each_family
def test_scores_and_greedy_output_equal_those_of_transformers(family, translator_of, folder_of):
    check_against_transformers(translator_of(family), folder_of(family), family)


@pytest.mark.slow
def test_t5_small_equals_transformers_and_translates(t5_small):
    translator = Translator.load("hf:google-t5/t5-small:en:fr", "cpu")
    assert t5_small.name == translator.config.pretrained.revision
    check_against_transformers(translator, t5_small, "t5")
    assert translator.translate(["The house is wonderful."]) == ["La maison est merveilleuse."]


@each_family
def test_a_beams_scores_are_those_of_its_hypotheses_and_attention_covers_the_source(family, translator_of):
    translator = translator_of(family)
    sources = list(map(translator.vocabulary.source.encode, SOURCES[:3]))
    for source, ranked in zip(sources, translator.engine.search(sources, SearchSettings(n_best=3)), strict=True):
        scores = translator.engine.score([source] * 3, [hypothesis.ids for hypothesis in ranked])
        assert scores == pytest.approx([hypothesis.log_probability for hypothesis in ranked], rel=1e-4)
    weights = translator.engine.compute_attention(sources[:1], sources[1:2])[0]
    assert weights.shape == (len(sources[1]) + 1, len(sources[0]) + 1)
    assert 0 < weights.sum(1).min() <= weights.sum(1).max() < 1.001


@each_family
def test_text_that_looks_like_a_special_token_is_text(family, translator_of):
    tokenizer = translator_of(family).vocabulary.source
    ids = tokenizer.encode("a </s> <pad> <s> <extra_id_0> >>fra<< __fr__ fra_Latn")
    assert min(ids) >= UNK and not set(ids) & set(tokenizer.controls)


@each_family
def test_characters_that_would_be_lost_are_added_or_counted(family, translator_of):
    vocabulary = translator_of(family).vocabulary
    line = "Łódź a 10\u00a0m² de la漢字 <x>."
    grown, report = extended(vocabulary, [line, "Ł ▁"], ["<x>"])
    assert vocabulary.target.decode(vocabulary.target.encode(line)) != line
    assert grown.target.decode(grown.target.encode(line)) == line
    assert (report["added"][0], report["lost"]) == (("Ł", 2), [("▁", 1)])
    assert grown.target.encode(TARGETS[0]) == vocabulary.target.encode(TARGETS[0])
    assert grown.source.pieces == grown.target.pieces


@each_family
def test_int8_is_used_only_when_asked_for_and_is_close(family, translator_of):
    exact = translator_of(family)
    fast = Translator(exact.config, exact.vocabulary, exact.model, "int8").engine.int8
    if not fast:
        pytest.skip("this processor has no int8 products")
    source = exact.encode(SOURCES, TARGETS)[0].padded(np.arange(6))
    with torch.inference_mode():
        ours, theirs = (
            own.step(own.start(source), np.arange(6), np.full(6, BOS))[0].exp() for own in (fast, exact.model)
        )
    assert exact.engine.int8 is None and 0 < (ours - theirs).abs().sum(1).mean() < 0.2


@each_family
def test_fine_tuning_and_search_keep_every_tensor_on_the_models_device(family, translator_of, monkeypatch):
    monkeypatch.setattr("transformers.masking_utils._ignore_bidirectional_mask_sdpa", lambda *_: False)  # reads values
    parent = translator_of(family)
    tokenizer = parent.vocabulary.target
    batch = batch_of(*parent.encode(SOURCES, TARGETS), np.arange(6))
    adapted = AdaptedTranslator(parent.model, tokenizer, [*tokenizer.pieces, "Ł"]).to("meta")
    with LaunchCounter():
        adapted.loss(batch, torch.float32, 0.1)[0].backward()
    assert all(weight.grad.is_meta for weight in adapted.parameters())
    model = adapted.merged()
    with torch.no_grad(), LaunchCounter():
        log_probabilities, state = model.step(model.start(batch.source), np.array([0, 0, 3]), np.full(3, BOS))
        assert model.step(state, np.array([1, 2]), np.array([5, 6]), [])[0].is_meta and log_probabilities.is_meta


@pytest.mark.cuda
@each_family
def test_a_gpu_fine_tunes_and_translates_as_the_cpu_does(family, translator_of, folder_of, tmp_path):
    on_gpu = Translator.load(f"hf:{folder_of(family)}:en:fr", "cuda")
    assert on_gpu.score(SOURCES, TARGETS) == pytest.approx(translator_of(family).score(SOURCES, TARGETS), rel=1e-3)
    child = Translator.load(fine_tuned(translator_of(family), tmp_path, steps=100, device="cuda"), "cuda")
    assert child.translate(SOURCES[1:2]) == [TARGETS[3]]


def fine_tuned(parent, folder, steps=40, **changes):
    pairs = [(SOURCES[0], "Œuf Ł."), (SOURCES[1], TARGETS[3])] * 4
    vocabulary, _ = extended(parent.vocabulary, sides(pairs)[1])
    ids = vocabulary.encode(*sides(pairs))
    data = TranslationData(("en", "fr"), vocabulary, ids, make_buckets(*ids, BucketSettings(count=1)), sides(pairs))
    usual = {"learning_rate": 0.02, "warmup_steps": 2, "schedule": "inverse_sqrt", "device": "cpu"}
    loop = TrainSettings(max_steps=steps, **usual | changes)
    config, job = translation_job(data, parent.config.model, loop, parent)
    checkpoints = Checkpoints(folder, loop)
    checkpoints.begin()
    model = train(job, loop, checkpoints).model
    save_model(folder / "model", config, vocabulary, model)
    return folder / "model"


@pytest.mark.parametrize("family", ["marian", "gated t5", "m2m100"])
def test_fine_tuning_learns_new_characters_and_its_folder_works_anywhere(family, translator_of, tmp_path, monkeypatch):
    parent = translator_of(family)
    before = parent.score(SOURCES, TARGETS)
    copy = shutil.copytree(fine_tuned(parent, tmp_path / "run", steps=100), tmp_path / "elsewhere")
    shutil.rmtree(tmp_path / "run")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "empty"))
    child = Translator.load(copy, "cpu")
    assert child.translate(SOURCES[:2]) == ["Œuf Ł.", TARGETS[3]]
    assert child.config.pretrained == parent.config.pretrained
    assert parent.score(SOURCES, TARGETS) == before


def test_fine_tuning_resumes_exactly_from_a_checkpoint_without_the_frozen_weights(translator_of, tmp_path):
    parent = translator_of("t5")
    straight = fine_tuned(parent, tmp_path / "straight", steps=6)
    fine_tuned(parent, tmp_path / "stopped", steps=3)
    resumed = fine_tuned(parent, tmp_path / "stopped", steps=6)
    assert (resumed / "model.safetensors").read_bytes() == (straight / "model.safetensors").read_bytes()
    checkpoint = safetensors.torch.load_file(next((tmp_path / "stopped").rglob("step-*3.safetensors")))
    assert not [name for name in checkpoint if name.endswith(".weight")]


@each_family
def test_ctranslate2_gives_the_same_greedy_output(family, translator_of, tmp_path):
    import ctranslate2

    translator = Translator.load(fine_tuned(translator_of(family), tmp_path / "run", steps=5), "cpu", "fp32")
    export_ctranslate2(translator, tmp_path / "exported", "float32")
    config = json.loads((tmp_path / "exported/config.json").read_bytes())
    tokenizer = translator.vocabulary.source
    engine = ctranslate2.Translator(str(tmp_path / "exported"), intra_threads=1)
    for source, ours in zip(SOURCES[:3], greedy_pieces(translator, SOURCES[:3]), strict=True):
        pieces = config["source_prefix"] + [tokenizer.pieces[number] for number in tokenizer.encode(source)]
        expected = config["target_prefix"] + ours[:12]
        options = {"beam_size": 1, "min_decoding_length": 0, "max_decoding_length": max(len(expected), 1)}
        [theirs] = engine.translate_batch([pieces], [config["target_prefix"]], **options)
        assert theirs.hypotheses[0] == expected


def test_the_manuals_program_runs_an_exported_model(translator_of, tmp_path):
    translator = Translator.load(fine_tuned(translator_of("m2m100"), tmp_path / "run", steps=100), "cpu")
    export_ctranslate2(translator, tmp_path / "exported", "int8")
    manual = (CHECKOUT / "docs/pretrained.md").read_text(encoding="utf-8")
    program = {"DIR": str(tmp_path / "exported")}
    exec(manual.split("```python")[1].split("```")[0], program)
    assert program["translator"].translate(SOURCES[:2]) == ["Œuf Ł.", TARGETS[3]]


@pytest.mark.parametrize(
    ("family", "languages", "source_prefix", "target_prefix"),
    [
        ("nllb", "zh-TW:no", ["zho_Hant"], ["</s>", "nob_Latn"]),
        ("nllb", "Arabic:pt_BR", ["arb_Arab"], ["</s>", "por_Latn"]),
        ("m2m100", "deu:zh-CN", ["__de__"], ["</s>", "__zh__"]),
        ("marian", "en-GB:es", [">>spa<<"], ["<pad>"]),
    ],
)
def test_language_codes_follow_the_languages(folder_of, family, languages, source_prefix, target_prefix):
    config = json.loads((fetch_pretrained(f"hf:{folder_of(family)}:{languages}") / "config.json").read_bytes())
    assert config["pretrained"]["source_prefix"] == source_prefix
    assert config["pretrained"]["target_prefix"] == target_prefix


def test_a_name_is_read_into_its_parts():
    assert HubName.parse("hf:org/name@v1.0:pt-BR:en") == ("org/name", "v1.0", ("pt-BR", "en"))
    assert HubName.parse("hf:../my models/a@b/c") == ("../my models/a@b/c", None, None)


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_bytes()) | changes))


def drop_a_weight(folder):
    weights = safetensors.torch.load_file(folder / "model.safetensors")
    del weights["model.decoder.layers.0.fc1.weight"]
    safetensors.torch.save_file(weights, folder / "model.safetensors")


@pytest.mark.parametrize(
    ("family", "languages", "damage", "cause"),
    [
        ("t5", ":en:de", None, "does not translate into de, only into fr"),
        ("marian", ":de:fr", None, "does not translate from de, only from en"),
        ("nllb", ":en:sr-Latn", None, "does not translate into sr-Latn"),
        ("t5", "", None, "hf:NAME:en:fr"),
        ("t5", ":en:fr", lambda folder: edit_json(folder / "config.json", model_type="gpt2"), "its type is gpt2"),
        ("t5", ":en:fr", lambda folder: (folder / "tokenizer.json").unlink(), "no tokeniser"),
        ("t5", ":en:fr", lambda folder: (folder / "model.safetensors").write_bytes(b"half"), "cannot be read"),
        ("t5", ":en:fr", lambda folder: (folder / "config.json").write_text("[]"), "not a JSON object"),
        ("t5", ":en:fr", shutil.rmtree, "no such folder"),
        ("marian", ":en:fr", drop_a_weight, "weights lack model.decoder.layers.0.fc1.weight"),
    ],
)
def test_what_cannot_be_used_is_refused_in_one_line(folder_of, tmp_path, family, languages, damage, cause):
    folder = shutil.copytree(folder_of(family), tmp_path / "model")
    if damage:
        damage(folder)
    with pytest.raises(NmtflowError, match=cause) as refusal:
        Translator.load(f"hf:{folder}{languages}")
    assert "\n" not in str(refusal.value)


def test_a_missing_extra_is_named(folder_of, monkeypatch):
    monkeypatch.setattr(errors, "find_spec", lambda package: None)
    with pytest.raises(NmtflowError, match=r"transformers is not installed: .*pip install .*\[pretrained\]"):
        Translator.load(f"hf:{folder_of('t5')}:English:French")


def test_a_bug_in_the_conversion_is_not_blamed_on_the_model(folder_of, tmp_path, monkeypatch):
    monkeypatch.delattr("nmtflow.pretrained.convert._load_tokenizer")
    with pytest.raises(NameError):
        Translator.load(f"hf:{shutil.copytree(folder_of('t5'), tmp_path / 'model')}:en:fr")


class Touch:
    """Unpickling it makes a file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_old_style_weights_are_read_but_no_code_is_run(folder_of, translator_of, tmp_path):
    folder = shutil.copytree(folder_of("marian"), tmp_path / "model")
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    edit_json(folder / "config.json", auto_map={"AutoConfig": "own.Config", "AutoModelForSeq2SeqLM": "own.Model"})
    edit_json(folder / "tokenizer_config.json", auto_map={"AutoTokenizer": ["own.Tokenizer", None]})
    weights = safetensors.torch.load_file(folder / "model.safetensors")
    torch.save(weights, folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    scores = Translator.load(f"hf:{folder}:en:fr").score(SOURCES, TARGETS)
    assert np.allclose(scores, translator_of("marian").score(SOURCES, TARGETS))
    torch.save(weights | {"extra": Touch(tmp_path / "ran")}, folder / "pytorch_model.bin")
    with pytest.raises(NmtflowError, match="cannot be read"):
        Translator.load(f"hf:{folder}:en:fr")
    assert not (tmp_path / "ran").exists()
