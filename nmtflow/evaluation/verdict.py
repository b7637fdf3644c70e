"""What the scores mean, and what to try next, in plain words."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from nmtflow.evaluation.bootstrap import Estimate
from nmtflow.evaluation.records import MADE_UP_TEXT, OLD_TEXT, PARENT, THIS_MODEL, Verdict, get_label

USABLE_BLEU = 5
BY_HEART_GAP = 25  # BLEU on training text above that on dev
BY_HEART_SHARE = 0.75  # and that gap as a share of dev's
STILL_LEARNING_GAP = 10
NEAR_PERFECT_BLEU = 90
SMALL_CORPUS = 20_000  # pairs
SMALL_SET = 500
NEGLIGIBLE_SHARE = 0.01
FORGOTTEN_SHARE = 0.15  # of the parent's chrF on its own text
_MORE_TEXT = (
    "Next: add parallel text, or untranslated text of the same kind (back_translation.text, distillation.text)."
)
_START_FROM_MORE = (
    "Next: start from a pretrained model (train.start_from: hf:NAME) or learn from one (distillation.model). "
    "If there is none for these languages, add parallel text, or text in the target language (back_translation.text)."
)


@dataclass
class SetScores:
    pairs: int
    bleu: Estimate
    chrf: Estimate
    over_copying: Estimate  # chrF above that of the source itself
    seen_pairs: int = 0  # that it or an ancestor was trained on
    unseen_bleu: Estimate | None = None


@dataclass
class Findings:
    sets: dict[str, SetScores]
    training_pairs: int
    training_bleu: float  # on a sample of the training text
    dev_losses: list[float] = field(default_factory=list)
    over_last: Estimate | None = None  # dev chrF above the last model's
    is_fine_tuned: bool = False
    knows_its_text: bool = True  # whether it and every ancestor left a record of what they saw
    comparison: dict[str, Any] = field(default_factory=dict)  # with its parent and teacher, by role
    steps: int = 0
    is_distilled: bool = False


def verdict(findings: Findings) -> Verdict:
    lines = [
        f"On {name}'s {scores.pairs:,} pairs, with 95% intervals: BLEU {scores.bleu}, chrF {scores.chrf}."
        for name, scores in findings.sets.items()
    ]
    lines.append(f"Against copying the source, it is {_compared(findings.sets['dev'].over_copying)}.")
    if findings.over_last:
        lines.append(f"Against the last model, it is {_compared(findings.over_last)}.")
    return Verdict([*lines, *_beside_parent(findings.comparison), *_doubts(findings)], *_diagnosis(findings))


def _beside_parent(comparison: dict[str, Any]) -> Iterator[str]:
    if PARENT not in comparison:
        return
    parent, own = comparison[PARENT], comparison[THIS_MODEL]
    for name, before in parent["bleu"].items():
        if name == MADE_UP_TEXT:
            yield f"On {get_label(name)}, it agrees with the parent's translations at BLEU {own['bleu'][name]:.1f}."
        else:
            yield f"On {get_label(name)}, BLEU went from the parent's {before:.1f} to {own['bleu'][name]:.1f}."
        if name == OLD_TEXT and own["chrf"][name] < (1 - FORGOTTEN_SHARE) * parent["chrf"][name]:
            yield "It has forgotten much: add the old text to corpus.train, or raise train.rehearsal_share."


def _compared(gain: Estimate) -> str:
    low, high = gain.interval
    word = "better" if low > 0 else "worse" if high < 0 else "not clearly different"
    return f"{word}: its dev chrF differs by {gain}"


def _diagnosis(findings: Findings) -> tuple[str, str]:
    """What is the matter, and the next thing to try."""
    dev, losses = findings.sets["dev"], findings.dev_losses
    gap = findings.training_bleu - dev.bleu.value
    size = f"{findings.training_pairs:,} pairs"
    is_small = findings.training_pairs < SMALL_CORPUS
    more_text = _MORE_TEXT if findings.is_fine_tuned or findings.is_distilled else _START_FROM_MORE
    longer = f"Next: raise train.max_steps above its {findings.steps:,}; training goes on from its checkpoints."
    if gap > max(BY_HEART_GAP, BY_HEART_SHARE * dev.bleu.value):
        found = f"It has learned its text by heart, with BLEU {findings.training_bleu:.0f} on what it was trained on."
        if is_small:
            return f"{found} {size} are too few.", more_text
        return found, "Next: raise model.dropout, lower train.max_steps, or add parallel text."
    if dev.bleu.value < USABLE_BLEU or not dev.over_copying.is_surely_positive:
        if is_small:
            return f"It does not translate yet, and {size} are few to learn from.", f"{more_text} Or train longer."
        return "It does not translate yet.", f"{longer} Check in reports/clean.json that the pairs are translations."
    if losses and losses[-1] > 1.02 * min(losses):
        return "It was better on dev earlier in its training.", "Next: lower train.max_steps, or set train.keep_best."
    if dev.bleu.value >= NEAR_PERFECT_BLEU:
        return "It has little left to learn from this text.", "Next: score it on other text, with corpus.more_tests."
    if gap < STILL_LEARNING_GAP:
        found = "It was still improving: it does hardly better on its training text than on dev."
        return found, f"{longer} {more_text.replace('Next:', 'Or')}" if is_small else longer
    if is_small:
        return f"What holds it back is too little text: {size}.", more_text
    return "It fits its text without having learned it by heart.", "Next: add text, or try a larger model for longer."


def _doubts(findings: Findings) -> Iterator[str]:
    if small := [name for name, scores in findings.sets.items() if scores.pairs < SMALL_SET]:
        yield f"Too few pairs in {' and '.join(small)} to tell close models apart: give {SMALL_SET} or more."
    for name, scores in findings.sets.items():
        if scores.seen_pairs > NEGLIGIBLE_SHARE * scores.pairs:
            found = (
                f"It or an ancestor was trained on {scores.seen_pairs:,} of {name}'s pairs, so that score is too high."
            )
            yield f"{found} On the rest, BLEU is {scores.unseen_bleu}." if scores.unseen_bleu else found
    if findings.is_fine_tuned and not findings.knows_its_text:
        yield "What its ancestors were trained on is unknown: if that held dev or test, the scores are too high."
