"""The ids that every vocabulary of ours reserves, as in TensorFlow's tutorial."""

from typing import NamedTuple

PAD, BOS, EOS, UNK = range(4)
RESERVED = ("_PAD", "_GO", "_EOS", "_UNK")


class SpecialTokens(NamedTuple):
    """The ids that search and scoring need. They ask the decoder, so a model may bring other ones."""

    padding: int = PAD
    start: int = BOS
    end: int = EOS


OUR_SPECIAL_TOKENS = SpecialTokens()
