"""The access key of a menu entry, as in Sa_ve, ~Open or &File. It would break a word, so a model never sees it."""

import re

import regex

from nmtflow.text.profile import Profile

_LONGEST_LABEL = 80
_SIGN = re.compile("[_~&]")
_LABEL = regex.compile(r"[^_~&\n]*?(?<![\w/.@$])(?P<left>\p{L}*)(?P<sign>[_~&])(?P<right>\p{L}+)(?![\w;(]|\.\w)[^_~&]*")


def take_access_key(text: str, profile: Profile) -> tuple[str, str]:
    """The text without it, and its sign and letter. Only known words count, so that file_name and R&D stay."""
    if len(text) > _LONGEST_LABEL or not _SIGN.search(text) or not (label := _LABEL.fullmatch(text)):
        return text, ""
    bare = text[: label.start("sign")] + text[label.end("sign") :]
    left, right = label["left"].lower(), label["right"].lower()
    known = profile.usual_forms
    if not left:
        is_word = right in known or label["right"].istitle()
    else:
        is_two_words = min(len(left), len(right)) > 2 and left in known and right in known
        is_word = left + right in known and label["right"].islower() and not is_two_words
    return (bare, label["sign"] + label["right"][0]) if is_word and bare[0].isupper() else (text, "")


def without_access_key(translation: str, key: str) -> str:
    """Chinese and Japanese add it in brackets: 保存(_V)."""
    sign = regex.escape(key[0])
    return regex.sub(rf" ?\({sign}\w\)|{sign}(?=\w)", "", translation, count=1)


def with_access_key(translation: str, key: str) -> str:
    """On the same letter if the translation has it, and otherwise on its first."""
    sign, letter = key[0], key[1]
    place = regex.search(letter, translation, regex.IGNORECASE) or regex.search(r"\p{LC}", translation)
    if place:
        return translation[: place.start()] + sign + translation[place.start() :]
    return regex.sub(r"(?=[.…:：]*$)", f"({sign}{letter.upper()})", translation, count=1)
