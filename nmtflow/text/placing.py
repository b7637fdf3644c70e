"""Repairs an answer: puts in the spans that it lacks, and brings all of them into a valid order."""

from typing import NamedTuple

import numpy as np
import regex

from nmtflow.text.characters import SPACED_LETTER, UNSPACED_LETTERS
from nmtflow.text.marks import MARKS, Order
from nmtflow.text.spans import KEY, Role, role_of

_DIAGONAL_PULL = 2.0  # words tend to keep their place in the sentence, which settles doubtful attention
_SURE_SHARE = 0.4
_LONGEST_ARTICLE = 4
_WORD = regex.compile(rf"(?V1)[{SPACED_LETTER}\d]+|[{UNSPACED_LETTERS}{MARKS[Role.WORD]}{MARKS[Role.NUMBER]}]")
_FINAL_PUNCTUATION = regex.compile(r"[\s\p{Sentence_Terminal}…:]*$", regex.REVERSE)
Range = tuple[int, int]


class Alignment(NamedTuple):
    weights: np.ndarray  # [target tokens, source tokens] of attention
    source_ends: list[int]  # where each token ends in the text
    target_ends: list[int]

    @classmethod
    def unknown(cls, source: str, target: str) -> Alignment:
        """Even attention between words, so that only their places in the sentence count."""
        source_ends, target_ends = ([word.end() for word in _WORD.finditer(text)] for text in (source, target))
        return cls(np.ones((len(target_ends), len(source_ends))), source_ends, target_ends)


def place_missing(
    characters: list[str],
    answer: str,
    offsets: dict[str, int],
    pairs: dict[str, str],
    source: str,
    alignment: Alignment,
) -> list[str]:
    """Adds keys to the answer's `characters`. `offsets` says where each of them would be in `source`.

    A pair of tags goes round the translation of its words. Anything else follows the word that it followed.
    """
    links = _link_words(source, answer, alignment)
    places = {}
    for key, offset in offsets.items():
        earlier = [target for start, target in links.items() if start < offset]
        later = [target for start, target in links.items() if start >= offset]
        if not later:
            places[key] = _FINAL_PUNCTUATION.search(answer).start()
        elif not earlier:
            places[key] = 0
        else:
            places[key] = later[0][0] if role_of(key) is Role.OPEN else earlier[-1][1]
    for opening, closing in pairs.items():
        if opening in offsets and closing in offsets:
            inside = [target for start, target in links.items() if offsets[opening] <= start < offsets[closing]]
            if inside:
                places[opening] = min(inside)[0]
                places[closing] = max(inside)[1]
    placed = [*characters, ""]
    for key, place in reversed(places.items()):
        placed[place] = key + placed[place]
    return placed


def in_valid_order(text: str, order: Order) -> str:
    """A span that comes too early waits until it is allowed."""
    first, *stretches = KEY.split(text)
    ordered = [first]
    written = ""
    waiting = set()
    for key, stretch in zip(KEY.findall(text), stretches, strict=True):
        waiting.add(key)
        while ready := [key for key in order.allowed(written) if key in waiting]:
            ordered.append(ready[0])
            written += ready[0]
        ordered.append(stretch)
    return "".join(ordered)


def translation_of(part: Range, source: str, answer: str, alignment: Alignment) -> Range | None:
    """The words of the answer that translate this part of the source and nothing else, if attention is sure."""
    source_words, target_words, weights = _word_weights(source, answer, alignment)
    inside = np.array([part[0] <= start < part[1] for start, _ in source_words], bool)
    if not inside.any() or not target_words:
        return None
    links = weights.argmax(axis=0)
    is_free = ~np.isin(np.arange(len(target_words)), links[~inside])
    is_own = is_free & (weights[:, inside].sum(axis=1) > _SURE_SHARE * weights.sum(axis=1))
    first, last = links[inside].min(), links[inside].max()
    if not (is_own[first] and is_own[last] and is_free[first:last].all()):
        return None
    # An article looks ahead to its noun, but is no part of it.
    while first > 0 and is_own[first - 1] and len(range(*target_words[first - 1])) > _LONGEST_ARTICLE:
        first -= 1
    while is_own[last + 1 : last + 3].any() and is_free[last + 1]:  # lunettes de soleil
        last += 1
    return target_words[first][0], target_words[last][1]


def _link_words(source: str, answer: str, alignment: Alignment) -> dict[int, Range]:
    """By the start of each source word, the word of the answer that attends to it most."""
    source_words, target_words, weights = _word_weights(source, answer, alignment)
    if not target_words:
        return {}
    return {start: target_words[best] for (start, _), best in zip(source_words, weights.argmax(axis=0), strict=True)}


def _word_weights(source: str, answer: str, alignment: Alignment) -> tuple[list[Range], list[Range], np.ndarray]:
    """The words of both, and the attention [target words, source words]."""
    source_words = [word.span() for word in _WORD.finditer(source)]
    target_words = [word.span() for word in _WORD.finditer(answer)]
    source_tokens = _tokens_of(source_words, alignment.source_ends)
    target_tokens = _tokens_of(target_words, alignment.target_ends)
    weights = target_tokens @ alignment.weights @ source_tokens.T + 1e-9
    weights /= weights.sum(axis=1, keepdims=True)
    distances = np.subtract.outer(np.linspace(0, 1, len(target_words)), np.linspace(0, 1, len(source_words)))
    return source_words, target_words, weights * np.exp(-_DIAGONAL_PULL * np.abs(distances))


def _tokens_of(words: list[Range], token_ends: list[int]) -> np.ndarray:
    """[words, tokens]: whether the token ends in the word."""
    starts, ends = np.array(words).reshape(-1, 2).T[:, :, None]
    return ((starts < token_ends) & (token_ends <= ends)).astype(np.float32)
