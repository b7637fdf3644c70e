"""Where words begin and end among a language's tokens."""

import regex

from nmtflow.text.characters import SPACED_LETTER, UNSPACED_LETTERS
from nmtflow.vocab.tokenizers import SPACE_MARK, Tokenizer, mark_ids

_IN_A_WORD = regex.compile(rf"(?V1){SPACE_MARK}?[{SPACED_LETTER}\d]+")
_UNSPACED_WORD = regex.compile(rf"(?V1){SPACE_MARK}?{UNSPACED_LETTERS}+")


class Side:
    """What the tokens of one language are."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        pieces = tokenizer.pieces
        self.marks = mark_ids(tokenizer)
        self.mark_tokens = set(self.marks.values())
        self.space = pieces.index(SPACE_MARK)
        self.after_space = [piece.startswith(SPACE_MARK) for piece in pieces]
        self.in_word = [bool(_IN_A_WORD.fullmatch(piece)) for piece in pieces]
        self.unspaced = [bool(_UNSPACED_WORD.fullmatch(piece)) for piece in pieces]
        self.digits = [piece.removeprefix(SPACE_MARK).isdecimal() for piece in pieces]

    def word_at(self, tokens: list[int], place: int) -> range | None:
        """The places of the word that holds this token, with the space before it."""
        start, stop = place, place + 1
        if self.in_word[tokens[place]]:
            while start and not self.after_space[tokens[start]] and self.in_word[tokens[start - 1]]:
                start -= 1
            while stop < len(tokens) and self.in_word[tokens[stop]] and not self.after_space[tokens[stop]]:
                stop += 1
        elif not self.unspaced[tokens[place]]:
            return None
        if start and tokens[start - 1] == self.space and not self.after_space[tokens[start]]:
            start -= 1
        return range(start, stop)
