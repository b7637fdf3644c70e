"""Intervals, the verdict, what ancestors saw, and promotion."""

import random
import re
import shutil
from dataclasses import dataclass
from types import SimpleNamespace

import pytest
from sacrebleu.metrics import BLEU, CHRF
from sacrebleu.significance import PairedTest

from nmtflow.corpus.clean import Cleaner
from nmtflow.corpus.lines import read_lines
from nmtflow.corpus.seen import Seen
from nmtflow.corpus.settings import CleanSettings, CorpusSettings, Source
from nmtflow.decoding.settings import SearchSettings
from nmtflow.errors import NmtflowError
from nmtflow.evaluation.bootstrap import estimate_score
from nmtflow.evaluation.verdict import Findings, SetScores, verdict
from nmtflow.files import read_json, write_json
from nmtflow.tracking import promotion
from nmtflow.tracking.settings import PromotionSettings
from tests.helpers import pairs_of, sides, write_pairs

DEV = pairs_of("dev")[:150]


def with_mistakes(text, share):
    choose = random.Random(text)
    return " ".join("zzz" if choose.random() < share else word for word in text.split())


def set_scores(pairs, share):
    sources, references = sides(pairs)
    output = [with_mistakes(line, share) for line in references]
    chrf = estimate_score(CHRF(), output, references)
    over_copying = chrf - estimate_score(CHRF(), sources, references)
    return SetScores(len(pairs), estimate_score(BLEU(), output, references), chrf, over_copying)


def test_scores_and_intervals_are_sacrebleus():
    references = sides(DEV)[1]
    output = [with_mistakes(line, 0.3) for line in references]
    ours = estimate_score(BLEU(), output, references)
    table = PairedTest([("a", output), ("b", references)], {"bleu": BLEU()}, [references], test_type="bs")()[1]
    low, high = ours.interval
    assert ours.value == pytest.approx(table["BLEU"][0].score)
    assert (high - low) / 2 == pytest.approx(table["BLEU"][0].ci, rel=0.15)


@pytest.mark.parametrize(
    ("mistakes", "facts", "words"),
    [
        (0.55, {"training_bleu": 92}, ["learned its text by heart", "3,000 pairs are too few", "add parallel text"]),
        (0.99, {"training_bleu": 0}, ["does not translate yet", "copying the source, it is worse"]),
        (0.3, {"training_bleu": 40}, ["still improving", "raise train.max_steps", "copying the source, it is better"]),
        (0.3, {"training_bleu": 40, "dev_losses": [3, 2, 2.5]}, ["better on dev earlier"]),
        (0.3, {"training_bleu": 40, "is_fine_tuned": True, "knows_its_text": False}, ["trained on is unknown"]),
    ],
)
def test_the_verdict_says_what_is_the_matter_and_what_to_do(mistakes, facts, words):
    text = "\n".join(verdict(Findings({"dev": set_scores(DEV[:70], mistakes)}, 3000, **facts)).lines)
    for expected in [*words, "On dev's 70 pairs, with 95% intervals", "Too few pairs in dev", "\nNext: "]:
        assert expected in text


def test_sets_split_off_for_the_other_direction_leave_out_what_the_parent_saw(tmp_path):
    write_pairs(tmp_path / "text", pairs_of("train")[:3000])

    def cleaned(name, languages, inherited=None):
        corpus = CorpusSettings(languages=languages, train=[Source(path="text")])
        (folder := tmp_path / name).mkdir()
        Cleaner(corpus, CleanSettings(drop_misaligned=False), tmp_path, inherited).write(folder)
        return {split: read_lines(folder / f"{split}.en") for split in ("train", "dev", "test")}

    parent = cleaned("parent", ("en", "fr"))
    Seen().with_texts((tmp_path / "parent").glob("train.*")).save(tmp_path / "parent")
    careless = cleaned("careless", ("fr", "en"))
    assert len(set(careless["test"]) & set(parent["train"])) > 0.8 * len(careless["test"])
    child = cleaned("child", ("fr", "en"), Seen.load(tmp_path / "parent"))
    assert not {*child["dev"], *child["test"]} & {*parent["train"], *child["train"]}
    assert min(len(child["dev"]), len(child["test"])) > 30 and not set(child["dev"]) & set(child["test"])
    assert not Seen.load(tmp_path / "child").is_complete

    everything = Seen().with_texts(tmp_path.glob("text.*"))
    assert len(cleaned("all seen", ("fr", "en"), everything)["test"]) > 30


@dataclass
class Stated:
    """A translator whose share of wrong words is stated: for English, and for French, which is a swapped file's."""

    mistakes: float
    swapped_mistakes: float = 1.0
    repeats: bool = False
    knows_first: bool = False
    config = SimpleNamespace(languages=("en", "fr"))

    def translate(self, sources, *, beam, **_):
        assert beam == 1
        forward, backward = dict(DEV), {french: english for english, french in DEV}
        lines = [
            with_mistakes(forward[line], self.mistakes)
            if line in forward
            else with_mistakes(backward[line], self.swapped_mistakes)
            for line in sources
        ]
        if self.knows_first:
            lines[:2] = map(forward.get, sources[:2])
        return [f"{line} a a" if self.repeats else line for line in lines]

    def check(self, sources, output):
        return [["repeated_words"] if line.endswith(" a a") else [] for line in output]


def test_only_a_model_that_is_really_better_is_promoted_and_that_can_be_taken_back(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        "nmtflow.decoding.translator.Translator.load", lambda folder: Stated(**read_json(folder / "config.json"))
    )
    monkeypatch.setattr(
        "nmtflow.tracking.mlmodel.save_pyfunc",
        lambda folder, draft: shutil.copytree(folder, draft / "artifacts/translator"),
    )

    def judged(dev=DEV, settings=PromotionSettings(), **model):  # noqa: B008
        write_json(tmp_path / "model/config.json", model)
        candidate = promotion.Candidate(tmp_path / "model", None, dev, dev_is_split_off=True)
        return promotion.promote("m", candidate, settings, SearchSettings(beam=1))

    assert "no champion: its dev BLEU of 0.0 is below" in judged(mistakes=1)
    assert "m/2 is the first champion" in judged(mistakes=0.3)
    with_swapped_file = DEV + [(french, english) for english, french in DEV]
    assert "version 2 stays: on the champion's dev set" in judged(with_swapped_file, mistakes=0.35, swapped_mistakes=0)
    assert "cannot tell from luck" in judged(settings=PromotionSettings(margin=0), mistakes=0.3, knows_first=True)
    assert "150 of its lines fail a check against 0" in judged(mistakes=0.1, repeats=True)
    assert "m/6 is the new champion" in judged(mistakes=0.1)

    assert promotion.roll_back("m") == "models:/m/2 is the champion now."
    assert re.search("already registered, and was then the new champion.*; then rolled back", judged(mistakes=0.1))
    assert read_json(promotion.fetch_model("models:/m@champion") / "config.json") == {"mistakes": 0.3}
    with pytest.raises(NmtflowError, match="no earlier champion"):
        promotion.roll_back("m")
    assert "m/3 is the champion" in promotion.roll_back("m", 3)
