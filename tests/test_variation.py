"""Pairs made from a corpus's own, and fine-tuning that remembers."""

import random
import shutil
from functools import cache
from itertools import pairwise

import numpy as np
import pytest

from nmtflow import Translator
from nmtflow.alignment.learn import learn_lexicon
from nmtflow.batching.batches import BucketBatches
from nmtflow.evaluation.scores import chrf
from nmtflow.files import read_json
from nmtflow.project.params import load_params
from nmtflow.text.made_up import load_lines, made_up_lines, save_lines
from nmtflow.tokens import EOS
from nmtflow.training.settings import TrainSettings
from nmtflow.training.variation import VariedBatches
from tests.helpers import TINY, data_of, pairs_of, repro, run, sides, write_pairs

_choose = random.Random(0)
WORDS = ["".join(_choose.choices("abcdefghijklm", k=5)) for _ in range(400)]
CIPHER = str.maketrans("abcdefghijklm", "nopqrstuvwxyz")


def ciphered(count, seed=0):
    """Each word has one translation, in the same place."""
    choose = random.Random(seed)
    lines = [" ".join(choose.sample(WORDS, choose.randint(5, 12))) for _ in range(count)]
    return [(line, line.translate(CIPHER)) for line in lines]


@cache
def cipher_data():
    data = data_of([*ciphered(1500), *[("Abc Def", "Abc Def")] * 20], [], size=1900)
    data.lexicon = learn_lexicon(*data.train, (len(data.vocabulary.source),) * 2, True)
    return data


def varied(number=0, **settings):
    data = cipher_data()
    batches = BucketBatches(*data.train, data.buckets, 2000, None, 1)
    batch = VariedBatches(batches, data.vocabulary, data.lexicon, TrainSettings(**settings))(number)
    decode = data.vocabulary.source.decode
    rows = zip(batch.source.tolist(), batch.target[:, 1:].tolist(), strict=True)
    return [tuple(decode(side[: side.index(EOS)]) for side in pair) for pair in rows], batch.size


def share_right(pairs):
    return np.mean([source.translate(CIPHER) == target for source, target in pairs])


def test_phrases_translate_each_other_and_lose_no_word():
    (whole, _), (cut, _) = varied(), varied(phrase_batches=1)
    assert len(cut) > 3 * len(whole) and share_right(cut) > 0.98
    assert [" ".join(side) for side in sides(cut)] == [" ".join(side) for side in sides(whole)]
    assert varied(1, phrase_batches=1) == varied(1)


def test_swapped_words_take_their_translations_along():
    (before, _), (after, _) = varied(), varied(swap_share=0.5)
    assert len(set(before) & set(after)) < len(before) / 2 and share_right(after) > 0.98
    assert after == varied(swap_share=0.5)[0] != varied(swap_share=0.5, seed=2)[0]


def test_made_up_names_are_the_same_on_both_sides():
    pairs = [pair for pair in varied(name_share=0.3)[0] if len(pair[0].split()) > 2]
    names = [[[word for word in side.split() if word.istitle()] for side in pair] for pair in pairs]
    assert all(source == target for source, target in names) and sum(len(source) for source, _ in names) > 30


def test_split_pieces_spell_the_same_text():
    (before, tokens), (after, more_tokens) = varied(), varied(split_share=0.5)
    assert after == before and more_tokens > 1.3 * tokens


@pytest.mark.parametrize("gap", [" ", ""])
def test_made_up_lines_hold_nothing_that_few_sentences_have(gap):
    words = WORDS[:30] if gap else [chr(0x4E00 + number) for number in range(30)]
    text = [gap.join(random.Random(number).sample(words, 8)) for number in range(2000)]
    secret = gap.join(["密", "码", words[0], "丫"])
    lines = made_up_lines([*text, *[secret] * 5, secret + gap + words[1]])
    assert len(lines) > 1000 and not any("密" in line or "丫" in line for line in lines)
    seen = {pair for line in text for pair in pairwise(line.split() if gap else line)}
    assert set(pairwise(lines[0].split() if gap else lines[0])) <= seen
    assert made_up_lines(["Too little."]) == made_up_lines([]) == []


@pytest.mark.slow
def test_a_fine_tuned_model_remembers_and_is_scored_beside_its_parent(tmp_path, phrasebook_model):
    parent = shutil.copytree(phrasebook_model(), tmp_path / "parent")
    save_lines(parent, made_up_lines(sides(pairs_of("train"))[0]), [])
    old_sources, old_references = sides(pairs_of("test")[:60])
    write_pairs(tmp_path / "new", [(source[:23], target[:23]) for source, target in ciphered(450)])
    write_pairs(tmp_path / "old", pairs_of("test")[:60])
    settings = {"recipe.gflops": TINY["recipe.gflops"], "train.start_from": parent, "train.max_steps": 80}
    settings |= {"train.batch_tokens": 512, "corpus.more_tests.old": tmp_path / "old"}
    kept = {}
    for name, more in (("forgetful", {"train.rehearsal_share": 0}), ("usual", {})):
        options = [f"--set={key}={value}" for key, value in (settings | more).items()]
        run("nmtflow", "init", tmp_path / name, f"--train={tmp_path / 'new'}", *options)
        repro(tmp_path / name, "train" if more else "evaluate")
        kept[name] = chrf(Translator.load(tmp_path / name / "models/translator").translate(old_sources), old_references)
    before = chrf(Translator.load(parent).translate(old_sources), old_references)
    assert kept["forgetful"] + 10 < kept["usual"] > 0.75 * before

    reports = tmp_path / "usual/reports"
    comparison = read_json(reports / "comparison.json")
    assert comparison["parent"]["chrf"]["old"] == pytest.approx(before, abs=0.01)
    assert comparison["this model"]["chrf"]["old"] == pytest.approx(kept["usual"], abs=0.01)
    assert "On old, BLEU went from the parent's" in (reports / "verdict.txt").read_text()
    assert read_json(reports / "train.json")["recipe"]["model"]["size"] == 64
    assert load_params(tmp_path / "usual/params.yaml").model == Translator.load(parent).config.model
    assert set(load_lines(parent)) & set(load_lines(tmp_path / "usual/models/translator"))
