import re
from dataclasses import dataclass, field
from typing import Literal

from nmtflow.settings import Count, Settings


@dataclass(kw_only=True)
class TokenizerSettings(Settings):
    kind: Literal["bpe", "unigram", "word", "char"] = "bpe"
    size: Count = 8000
    symbols: list[str] = field(default_factory=list)
    sample: Count = 300_000
    split_punctuation: bool = True
    normalize_digits: bool = False

    def __post_init__(self) -> None:
        if any(len(symbol.split()) != 1 or symbol != symbol.strip() or "▁" in symbol for symbol in self.symbols):
            raise ValueError("a symbol cannot be empty or hold a space")
        if any(re.fullmatch("<0x[0-9A-F]{2}>", symbol) for symbol in self.symbols):
            raise ValueError("a symbol such as <0x41> is the name of a byte")


@dataclass(kw_only=True)
class VocabSettings(TokenizerSettings):
    joint: bool = True
