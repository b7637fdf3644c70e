"""A pretrained model's tokeniser, with our reserved ids first and room for the characters that it lacks."""

import base64
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Literal, Self

from sentencepiece import SentencePieceProcessor

from nmtflow.errors import NmtflowError, require
from nmtflow.files import read_json, write_json
from nmtflow.tokens import BOS, EOS, PAD, UNK

FORMAT_VERSION = 1
SPACE_MARK = "▁"
_FIRST_STAND_IN = 0x100000  # a plane for private use, which no normaliser changes and no vocabulary holds
Library = Literal["sentencepiece", "tokenizers"]


@dataclass
class PretrainedTokenizer:
    """The model's own splitter cuts text into pieces, whose ids are their places in `pieces`."""

    library: Library
    splitter: str  # the library's model, in base 64
    pieces: list[str]
    controls: list[int]  # language codes and the like, which no text stands for
    added: list[str]  # pieces that the splitter would lose

    suffix = ".pretrained"
    fallback = (UNK,)

    def __len__(self) -> int:
        return len(self.pieces)

    @cached_property
    def banned(self) -> list[int]:
        line_ends = [number for number, piece in enumerate(self.pieces) if len(f"a{piece}a".splitlines()) > 1]
        return [PAD, BOS, UNK, *self.controls, *line_ends]

    def encode(self, text: str) -> list[int]:
        if self.added:
            text = self._added_pattern.sub(lambda match: self._stand_ins[match[0]], text)
        ids: list[int] = []
        for piece in self._split(text):
            if piece in self._ids:
                ids.append(self._ids[piece])
            else:
                ids += self._spell(piece)
        return ids

    def encode_each(self, texts: list[str], thread_count: int = 1) -> list[list[int]]:
        return list(map(self.encode, texts))

    def decode(self, ids: Sequence[int]) -> str:
        return "".join(self.pieces[number] for number in ids).replace(SPACE_MARK, " ").removeprefix(" ")

    def loses(self, character: str) -> bool:
        """Whether it comes back from `encode` and `decode` as something else."""
        ids = [number for number in self.encode(character) if number != UNK]
        return character not in self.decode(ids)

    def nearest_id(self, symbol: str) -> int:
        """The id that it gives in the place of a symbol that it loses."""
        ids = self.encode(symbol) or [self._ids.get(SPACE_MARK, UNK)]
        return UNK if UNK in ids else ids[-1]

    def with_added(self, symbols: Iterable[str]) -> Self:
        """The ids that it has stay as they are."""
        symbols = [symbol for symbol in dict.fromkeys(symbols) if symbol not in self.added]
        new_pieces = [symbol for symbol in symbols if symbol not in self._ids]
        return replace(self, pieces=self.pieces + new_pieces, added=self.added + symbols)

    def save(self, path: Path) -> None:
        write_json(path, {"format_version": FORMAT_VERSION} | asdict(self))

    @classmethod
    def load(cls, path: Path) -> Self:
        stored = read_json(path)
        if stored.pop("format_version") > FORMAT_VERSION:
            raise NmtflowError(f"{path} is from a later nmtflow: upgrade this one")
        return cls(**stored)

    def _spell(self, piece: str) -> list[int]:
        """Character by character, with one id for each run of unknown ones."""
        ids: list[int] = []
        for character in piece:
            number = self._ids.get(character, UNK)
            if number != UNK or ids[-1:] != [UNK]:
                ids.append(number)
        return ids

    @cached_property
    def _ids(self) -> dict[str, int]:
        not_text = {PAD, BOS, EOS, UNK, *self.controls}
        ids = {piece: number for number, piece in enumerate(self.pieces) if number not in not_text}
        return ids | {stand_in: ids[symbol] for symbol, stand_in in self._stand_ins.items()}

    @cached_property
    def _stand_ins(self) -> dict[str, str]:
        return {symbol: chr(code) for code, symbol in enumerate(self.added, _FIRST_STAND_IN)}

    @cached_property
    def _added_pattern(self) -> re.Pattern[str]:
        return re.compile("|".join(map(re.escape, sorted(self.added, key=len, reverse=True))))

    @cached_property
    def _split(self) -> Callable[[str], list[str]]:
        """Text to pieces. What the splitter does not know is given as it stands."""
        model = base64.b64decode(self.splitter)
        if self.library == "sentencepiece":
            return SentencePieceProcessor(model_proto=model).encode_as_pieces
        require("tokenizers")
        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_buffer(model)
        tokenizer.encode_special_tokens = True  # as text
        tokenizer.no_truncation()
        tokenizer.no_padding()

        def split(text: str) -> list[str]:
            encoding = tokenizer.encode(text, add_special_tokens=False)
            spans = zip(encoding.tokens, encoding.offsets, strict=True)
            return [text[start:end] if piece == self.pieces[UNK] else piece for piece, (start, end) in spans]

        return split
