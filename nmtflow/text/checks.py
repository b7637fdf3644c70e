"""Signs of a bad translation that can be seen without a reference."""

import re
from collections import Counter
from itertools import pairwise

import regex

from nmtflow.text.characters import UNSPACED_LETTERS, normalize
from nmtflow.text.glossary import Glossary
from nmtflow.text.numbers import LEAST_GUARANTEED_DIGITS, NUMBER, digits_of
from nmtflow.text.protection import hide_shapes
from nmtflow.text.spans import Spans

CHECKS = ("repeated_words", "too_short", "too_long", "number_changed", "number_invented", "term_missing")
_LENGTH_FACTOR = 2
_LENGTH_SLACK = 10  # characters; short texts differ more
_WIDE_WEIGHT = 2  # a Chinese character or a Korean syllable says as much as this many more letters
_WIDE = regex.compile(r"[\p{Han}\p{Hangul}]")
_UNSPACED_REPEAT = regex.compile(rf"({UNSPACED_LETTERS}{{2,10}}?)\1\1")
_BEYOND_EUROPE = re.compile("[\u0e00-\u1fff\u2e80-\U0003ffff]")
_DIGITS = re.compile(r"\d+")


def check(source: str, translation: str, glossary: Glossary) -> list[str]:
    """The names of the checks that the translation fails."""
    failed = []
    if _repeats(translation) and not _repeats(source):
        failed.append("repeated_words")
    source_length, length = _length(source), _length(translation)
    if source_length > _LENGTH_FACTOR * length + _LENGTH_SLACK or (source_length and not length):
        failed.append("too_short")
    if length > _LENGTH_FACTOR * source_length + _LENGTH_SLACK:
        failed.append("too_long")
    if _DIGITS.search(source) or _DIGITS.search(translation):
        failed += _check_numbers(source, translation)
    if glossary.terms and translation != source:
        folded = normalize(translation).casefold().replace("’", "'")
        words = normalize(hide_shapes(source, Spans(), glossary.patterns))
        wanted = [entry[1].casefold().replace("’", "'") for _, _, entry in glossary.find(words)]
        if not all(term in folded for term in wanted):
            failed.append("term_missing")
    return failed


def _repeats(text: str) -> bool:
    """A word three times running, or several words twice. Twice is too few for one word: nous nous levons."""
    words = text.lower().replace(",", "").replace(".", "").split()
    pairs = list(pairwise(words))
    if len(set(pairs)) == len(pairs):
        return bool(_BEYOND_EUROPE.search(text) and _UNSPACED_REPEAT.search(text))
    last_seen: dict[tuple[str, str], int] = {}
    for place, pair in enumerate(pairs):
        earlier = last_seen.get(pair)
        if earlier is not None and words[earlier:place] == words[place : 2 * place - earlier]:
            return True
        last_seen[pair] = place
    return False


def _length(text: str) -> int:
    wide = len(_WIDE.findall(text)) if _BEYOND_EUROPE.search(text) else 0
    return len(text.strip()) + _WIDE_WEIGHT * wide


def _check_numbers(source: str, translation: str) -> list[str]:
    if sorted(_DIGITS.findall(source)) == sorted(_DIGITS.findall(translation)):  # 2003-04 and 2003 à 04
        return []
    given, written = (Counter(map(digits_of, NUMBER.findall(text))) for text in (source, translation))
    lost, new = given - written, written - given
    if lost and (new or max(map(len, lost)) >= LEAST_GUARANTEED_DIGITS):
        return ["number_changed"]
    return ["number_invented"] if new else []
