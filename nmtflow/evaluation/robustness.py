"""Scores a test set again in the forms that real text takes: in capitals, run together, and with spans in it."""

from collections.abc import Sequence
from dataclasses import asdict
from random import Random
from typing import NamedTuple

import regex
from sacrebleu.metrics import CHRF

from nmtflow.corpus.lines import tidy
from nmtflow.decoding.settings import SearchSettings
from nmtflow.decoding.translator import Translator
from nmtflow.text.characters import UNSPACED_LETTERS

MOST_LINES = 200
# What is put before and after a word.
SPANS = {
    "address": ("", " https://example.com/page-7"),
    "emoji": ("", " 🎈"),
    "placeholder": ("", " %(name)s"),
    "code": ("", " XR-2000"),
    "number": ("", " 58307"),
    "tags": ("<b>", "</b>"),
}
_WORD = regex.compile(rf"(?<!\S)\p{{L}}[\p{{L}}\p{{M}}]{{2,}}(?![^\s,.])(?<!{UNSPACED_LETTERS})|{UNSPACED_LETTERS}")
_FINISHED = regex.compile(r"\p{Sentence_Terminal}\W*$")
_FIRST_LETTER = regex.compile(r"(?<!\S)\p{Ll}")


class WithSpans(NamedTuple):
    kept: float  # the share of lines that have their span, whole and once
    chrf: float  # of the rest of the line


def robustness_scores(
    translator: Translator,
    sources: Sequence[str],
    references: Sequence[str],
    search: SearchSettings,
    most_lines: int = MOST_LINES,
) -> dict[str, float]:
    """Uncased chrF on an even sample. The nearer the others are to `plain`, the better."""
    step = -(-len(sources) // most_lines)
    sources, references = sources[::step], references[::step]

    def score(lines: Sequence[str], wanted: Sequence[str]) -> float:
        return uncased_chrf(translator.translate(lines, separate=True, **asdict(search)), wanted)

    titles = [_FIRST_LETTER.sub(lambda letter: letter[0].title(), line) for line in sources]
    spans = with_spans(translator, sources, references, search, list(SPANS))
    return {
        "plain": score(sources, references),
        "capitals": score([line.upper() for line in sources], references),
        "title_case": score(titles, references),
        "joined": score(*_joined(sources, references)),
        "around_spans": spans.chrf,
        "spans_kept": spans.kept,
    }


def with_spans(
    translator: Translator, sources: Sequence[str], references: Sequence[str], search: SearchSettings, kinds: list[str]
) -> WithSpans:
    """Each line gets a span of one of these kinds, at a random word."""
    random = Random(0)
    spans = [SPANS[random.choice(kinds)] for _ in sources]
    lines = []
    for line, (before, after) in zip(sources, spans, strict=True):
        start, end = random.choice([word.span() for word in _WORD.finditer(line)] or [(0, len(line))])
        lines.append(line[:start] + before + line[start:end] + after + line[end:])
    kept = 0
    rests = []
    output = translator.translate(lines, separate=True, **asdict(search))
    for line, translation, span in zip(lines, output, spans, strict=True):
        parts = [part.strip() for part in span if part]
        if all(translation.count(part) == line.count(part) for part in parts):
            kept += 1
        rests.append(tidy(regex.sub("|".join(map(regex.escape, parts)), "", translation)))
    return WithSpans(round(kept / len(lines), 4), uncased_chrf(rests, references))


def uncased_chrf(output: Sequence[str], references: Sequence[str]) -> float:
    return round(CHRF(lowercase=True).corpus_score(output, [references]).score, 2)


def _joined(sources: Sequence[str], references: Sequence[str]) -> tuple[list[str], list[str]]:
    """In pairs, where the first has a full stop."""
    joined_sources: list[str] = []
    joined_references: list[str] = []
    has_room = False
    for source, reference in zip(sources, references, strict=True):
        if has_room:
            joined_sources[-1] += " " + source
            joined_references[-1] += " " + reference
        else:
            joined_sources.append(source)
            joined_references.append(reference)
        has_room = not has_room and bool(_FINISHED.search(source))
    return joined_sources, joined_references
