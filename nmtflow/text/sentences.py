"""Cuts hidden text into sentences, and a sentence that is too long for the model into parts.

Cutting gives the parts with the gaps between them: part, gap, part, and so on.
"""

import re
from collections.abc import Callable

import regex
import sentencex

from nmtflow.text.characters import QUOTES
from nmtflow.text.marks import pair_tags
from nmtflow.text.spans import ASIDES, KEY, Role, Spans, keys_of

_INNER_PUNCTUATION = re.compile(r"[^a-zA-Z \w](?=.)")
_TERMINAL = regex.compile(r"[\p{Sentence_Terminal}…;]")
# The splitter never cuts inside quotes or brackets, where a model would drop a sentence like anywhere else.
_PASSED_OVER = regex.compile(rf"[{QUOTES}()\[\]‘「」『』（）{keys_of(*ASIDES)}]|(?<!\p{{L}})['’]|['’](?!\p{{L}})")
_ASIDE = regex.compile(f"[{keys_of(*ASIDES)}]")
_PARTNERS = {character: family for family in (QUOTES, "()", "[]", "「」", "（）") for character in family}
_NUMBER_KEY = regex.compile(f"[{keys_of(Role.NUMBER)}]")
_WORD_KEY = regex.compile(f"[{keys_of(Role.WORD)}]")
_CASELESS_LETTER = "ª"  # unlike x, it is no abbreviation and says nothing about where a sentence starts
# What still belongs to a sentence after its full stop, and then the gap.
_TRAILERS = regex.compile(rf"(?:\s*[»\p{{Pe}}{keys_of(Role.CLOSE, Role.SYMBOL)}]|[\"'\p{{Pf}}]|\p{{Pi}}(?=\s))*+(\s*)")
_MAY_BE_FIRST = regex.compile(r"[\p{L}\p{N}\p{Pd}\p{Sc}¿¡*#]")
_NEVER_LAST = regex.compile(r"(?i)\b(?:e\.g|i\.e|cf|vs|z\. ?B|Nr|Dr|Prof|p\. ?ex)\.$")
# Ever less natural places to cut a sentence: after a clause, between words, anywhere.
_CUTS = [regex.compile(cut) for cut in (r"((?<=[,;:]) |(?<=[，；、]))", r"((?<!\.) )", "( )", r"(?<=.)(?=\P{M})()")]


def split_sentences(text: str, language: str) -> list[str]:
    if not _TERMINAL.search("".join(_INNER_PUNCTUATION.findall(text))):
        return [text]
    view = _PASSED_OVER.sub(" ", text)
    view = _WORD_KEY.sub(_CASELESS_LETTER, _NUMBER_KEY.sub("0", view))
    pieces = []
    start = 0
    for boundary in sentencex.get_sentence_boundaries(language, view)[:-1]:
        end = boundary["start_index"] + len(boundary["text"].rstrip())
        gap_start, gap_end = _TRAILERS.match(text, end).span(1)
        sentence = view[start:end].strip()
        if sentence and _starts_another(sentence, gap_end > gap_start, view[gap_end : gap_end + 10].lstrip()[:1]):
            pieces += [text[start:gap_start], text[gap_start:gap_end]]
            start = gap_end
    return [*pieces, text[start:]]


def cut_to_fit(text: str, size: Callable[[str], int], room: int, level: int = 0) -> list[str]:
    """Parts of at most `room` tokens, each as long as it can be."""
    if level == len(_CUTS) or size(text) <= room:
        return [text]
    first, *rest = _CUTS[level].split(text)
    pieces = [first]
    used = size(first)
    for gap, part in zip(rest[::2], rest[1::2], strict=True):
        if part and used + size(part) > room:
            pieces += [gap, part]
            used = size(part)
        else:
            pieces[-1] += gap + part
            used += size(part)
    return cut_further(pieces, lambda part: cut_to_fit(part, size, room, level + 1))


def cut_further(pieces: list[str], cut: Callable[[str], list[str]]) -> list[str]:
    """Cuts each part, and leaves the gaps."""
    return [piece for place, old in enumerate(pieces) for piece in ([old] if place % 2 else cut(old))]


def inner_range(sentence: str, spans: Spans) -> tuple[int, int]:
    """Without what has only one place to go: tags and symbols at the ends, and a quote that another sentence closes."""
    pairs = pair_tags(KEY.findall(sentence), spans) if spans else {}
    paired = {*pairs, *pairs.values()}

    def stays_outside(character: str) -> bool:
        if character in _PARTNERS:
            return sum(map(sentence.count, _PARTNERS[character])) % 2 == 1
        return character == " " or (bool(spans) and bool(_ASIDE.match(character)) and character not in paired)

    start, end = 0, len(sentence)
    while True:
        first, last = sentence[start], sentence[end - 1]
        if stays_outside(first):
            start += 1
        elif stays_outside(last):
            end -= 1
        elif pairs.get(first) == last:
            start, end = start + 1, end - 1
        else:
            return start, end


def _starts_another(sentence: str, has_gap: bool, following: str) -> bool:
    if not _MAY_BE_FIRST.match(following) or _NEVER_LAST.search(sentence[-8:]):
        return False
    if not has_gap and sentence[-1].isascii():
        return following.isupper()
    # Somebody who starts sentences with a capital has not started one in lower case.
    return not following.islower() or following == _CASELESS_LETTER or sentence[0].islower()
