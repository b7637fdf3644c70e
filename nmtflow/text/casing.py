"""Capitals and Title Case, which a model has hardly seen, are rewritten as an ordinary sentence."""

import re

import regex

from nmtflow.text.profile import LETTERS, Profile
from nmtflow.text.spans import ASIDES, keys_of

_SHORTEST_SHOUT = 4  # a shorter word in capitals, among ordinary ones, is taken for an acronym
_FIRST_LETTER = regex.compile(rf"^[\p{{P}}\s{keys_of(*ASIDES)}]*\K\p{{Ll}}")
_WHOLE_WORD = regex.compile(rf"(?<![^\s{keys_of(*ASIDES)}])\p{{L}}[\p{{L}}\p{{M}}]*")  # not (this), nor the s of 1990s
_SHOUT = regex.compile(r"\b\p{Lu}{2,}\b(?:[ '’-]+\p{Lu}+\b)*")
_MAY_SHOUT = re.compile("[A-ZÀ-Þ\u0100-\u1fff]{2}")
_DOTLESS = ("tr", "az")  # languages in which I is the capital of ı, and İ that of i


def upper(text: str, language: str) -> str:
    return (text.replace("i", "İ") if language in _DOTLESS else text).upper()


def in_capitals(text: str) -> bool:
    return text.isupper() and sum(map(str.isupper, text)) > 1


def capitalized(text: str) -> str:
    return _FIRST_LETTER.sub(lambda letter: letter[0].title(), text)


def recase(sentence: str, profile: Profile, language: str) -> str:
    """The sentence as the corpus would have written it."""
    if sentence[1:].islower():
        return sentence

    def usual(match: regex.Match) -> str:
        return _usual_form(match[0], profile, language)

    def calmed(shout: regex.Match) -> str:
        words = LETTERS.findall(shout[0])
        unseen = [word for word in words if word not in profile.forms and word.lower() in profile.forms]
        is_emphasis = len(unseen) > 1 or any(len(word) >= _SHORTEST_SHOUT for word in unseen)
        return LETTERS.sub(usual, shout[0]) if is_emphasis else shout[0]

    if in_capitals(sentence):
        return capitalized(LETTERS.sub(usual, sentence))
    if _in_title_case(sentence, profile):
        return capitalized(LETTERS.sub(lambda word: usual(word) if word[0].istitle() else word[0], sentence))
    if not _MAY_SHOUT.search(sentence):
        return sentence
    calm = _SHOUT.sub(calmed, sentence)
    return capitalized(calm) if calm != sentence and sentence[0].isupper() else calm


def _usual_form(word: str, profile: Profile, language: str) -> str:
    lower = (word.replace("I", "ı").replace("İ", "i") if language in _DOTLESS else word).lower()
    if lower in profile.usual_forms:
        return profile.usual_forms[lower]
    if not profile.complete:
        return lower
    return word if len(word) < _SHORTEST_SHOUT else word[0] + lower[1:]


def _in_title_case(sentence: str, profile: Profile) -> bool:
    for word in sentence.split(" ", 6)[1:-1]:  # most sentences give themselves away at once
        if word.islower() and word.isalpha() and word not in profile.function_words:
            return False
    words = _WHOLE_WORD.finditer(sentence, max(0, sentence.find(" ")))  # the first has a capital anyway
    large = []
    has_small_words = False
    for word in (match[0] for match in words):
        if word.istitle():
            large.append(word)
        elif word in profile.function_words:
            has_small_words = True
        elif word.islower():
            return False
    # So have names; it is the ordinary words that give a title away.
    ordinary = [word for word in large if _usual_form(word, profile, "").islower()]
    return 2 * len(ordinary) > len(large) or (bool(ordinary) and not has_small_words and len(large) > 2)
