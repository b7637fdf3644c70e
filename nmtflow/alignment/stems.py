"""Sentences as the aligner sees them for cleaning: the starts of their words, without case or accents."""

import unicodedata
from functools import cache

import numpy as np
import regex

from nmtflow.batching.sequences import Sequences
from nmtflow.kernels import cleaning as kernels

_PLANE = 1 << 16  # characters past it, mostly emoji and rare ideographs, each stand alone
# Characters, their kind, and how many of them make a stem. Later rows overrule earlier ones.
_SCRIPTS = (
    (r"[\p{L}\p{M}\p{Nd}]", kernels.LETTER, 5),
    (r"\p{Hangul}", kernels.LETTER, 2),
    (r"\p{Ethiopic}(?<=\p{L})", kernels.LETTER, 3),
    (r"[\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}](?<=[\p{L}\p{M}])", kernels.UNSPACED, 3),
    (r"[\p{Hiragana}\p{Katakana}ー]", kernels.UNSPACED, 2),
    (r"\p{Han}", kernels.SIGN, 1),
    (r"[\p{Cf}\u0300-\u036f\u064b-\u0652\u05b0-\u05bd\ufe0f]", kernels.IGNORED, 1),
    (r"[\s\u200b]", kernels.SPACE, 1),
)
_PLAIN_SIGNS = {"’": "'", "‘": "'", "。": ".", "、": ",", "؟": "?", "،": ","} | dict.fromkeys("“”„«»「」", '"')


def stems_of(lines: list[bytes], size: int, signs: bool = True) -> Sequences:
    """Ids are hashes below `size`, the same in every language. Without `signs`, punctuation is left out."""
    text = np.frombuffer(b"\n".join([*lines, b""]), np.uint8)
    ids = kernels.stem_ids(text, _characters(signs), size)
    return Sequences(ids, np.concatenate([[0], np.flatnonzero(ids == kernels.END) + 1]))


@cache
def _characters(signs: bool) -> np.ndarray:
    plane = "".join(map(chr, range(_PLANE)))
    table = np.full((_PLANE, 3), kernels.SIGN if signs else kernels.SPACE, np.int32)
    table[:, kernels.FOLDED] = [ord(_folded(character)) for character in plane]
    for pattern, kind, letters in _SCRIPTS:
        codes = [match.start() for match in regex.finditer(pattern, plane)]
        table[codes, kernels.KIND] = kind
        table[codes, kernels.WEIGHT] = kernels.STEM_WEIGHT // letters
    return table


def _folded(character: str) -> str:
    if character.isdecimal():
        return str(unicodedata.decimal(character))
    if unicodedata.decomposition(character):  # Hangul has none, and so keeps its syllables
        character = unicodedata.normalize("NFKD", character)[0]
    return _PLAIN_SIGNS.get(character, character.lower()[0])
