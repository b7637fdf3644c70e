"""Exported models in CTranslate2, against nmtflow's own."""

import ctranslate2
import numpy as np
import pytest
import sentencepiece

from nmtflow import NmtflowError, Translator
from nmtflow.decoding.export import export_ctranslate2
from tests.helpers import data_of, fit, pairs_of, sides

SOURCES, TARGETS = sides(pairs_of("test")[:300])


def get_token_scores(directory):
    tokenizer = sentencepiece.SentencePieceProcessor(str(directory / "joint.model"))
    pieces = [tokenizer.encode(lines, out_type=str) for lines in (SOURCES, TARGETS)]
    return [result.log_probs for result in ctranslate2.Translator(str(directory)).score_batch(*pieces)]


@pytest.mark.parametrize(("quantization", "min_equal"), [("float32", 297), ("int8", 270)])
def test_ctranslate2_gives_the_same_text(phrasebook_model, tmp_path, quantization, min_equal):
    translator = Translator.load(phrasebook_model(), precision="fp32")
    export_ctranslate2(translator, tmp_path / "out", quantization)
    tokenizer = sentencepiece.SentencePieceProcessor(str(tmp_path / "out/joint.model"))
    engine = ctranslate2.Translator(str(tmp_path / "out"))
    results = engine.translate_batch(tokenizer.encode(SOURCES, out_type=str), beam_size=1)
    texts = [tokenizer.decode(result.hypotheses[0]) for result in results]
    assert sum(map(str.__eq__, texts, translator.translate(SOURCES, beam=1))) >= min_equal
    with pytest.raises(NmtflowError, match="not empty"):
        export_ctranslate2(translator, tmp_path, quantization)


@pytest.fixture(scope="module")
def rotary_translator(tmp_path_factory):
    data = data_of(pairs_of("train")[:500], pairs_of("dev")[:5], size=500)
    return fit(tmp_path_factory.mktemp("run"), data, {"rotary": True, "size": 64}, max_steps=150)[0]


def test_ctranslate2_turns_rotary_positions_the_same_way(rotary_translator, tmp_path):
    export_ctranslate2(rotary_translator, tmp_path / "out", "float32")
    scores = list(map(sum, get_token_scores(tmp_path / "out")))
    assert scores == pytest.approx(rotary_translator.score(SOURCES, TARGETS), abs=0.01)


def test_int8_products_do_not_saturate(rotary_translator, tmp_path):
    """With weights up to 127, a processor without VNNI exceeds this bound."""
    for quantization in ("float32", "int8"):
        export_ctranslate2(rotary_translator, tmp_path / quantization, quantization)
    expected, scores = (np.concatenate(get_token_scores(tmp_path / name)) for name in ("float32", "int8"))
    assert 0 < np.abs(scores - expected).mean() < 0.05
