"""SentencePiece and word tokenisers behind one interface. Both encode each space-separated word on its own."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from sentencepiece import SentencePieceProcessor

from nmtflow.batching.sequences import Sequences
from nmtflow.corpus.lines import tidy
from nmtflow.errors import NmtflowError
from nmtflow.files import read_json, write_json
from nmtflow.text.glossary import Glossary
from nmtflow.text.layer import TextLayer
from nmtflow.text.marks import ALL_MARKS
from nmtflow.text.profile import Profile
from nmtflow.tokens import BOS, PAD, RESERVED, UNK
from nmtflow.vocab.pretrained import PretrainedTokenizer

SPACE_MARK = "▁"
_PUNCTUATION = re.escape(".,!?\"':;)(")


class PieceTokenizer:
    """Lossless: `decode(encode(text))` is `text`."""

    suffix = ".model"

    def __init__(self, model: bytes) -> None:
        self.model, self.processor = model, SentencePieceProcessor(model_proto=model)

    def __len__(self) -> int:
        return len(self.processor)

    @cached_property
    def pieces(self) -> list[str]:
        return self.processor.id_to_piece(list(range(len(self))))

    @cached_property
    def fallback(self) -> list[int]:
        """The ids that spell a character which the vocabulary lacks, by byte value."""
        return self.processor.piece_to_id([f"<0x{byte:02X}>" for byte in range(256)])

    @cached_property
    def banned(self) -> list[int]:
        """Never generated: a line end would break line-for-line output."""
        return [PAD, BOS, UNK, *self.fallback[:32]]

    def encode(self, text: str) -> list[int]:
        first, *rest = text.split(SPACE_MARK)
        ids = self.processor.encode(first)
        for part in rest:  # SentencePiece would turn its own mark into a space, so spell it in bytes
            ids += [self.fallback[byte] for byte in SPACE_MARK.encode()]
            ids += self.processor.encode("\n" + part)[2:]  # without the space that it puts in front
        return ids if first or not rest else self.processor.encode("\n")[:1] + ids

    def encode_each(self, texts: list[str], thread_count: int = 1) -> list[list[int]]:
        encoded = zip(texts, self.processor.encode(texts, num_threads=thread_count), strict=True)
        return [self.encode(text) if SPACE_MARK in text else ids for text, ids in encoded]

    def decode(self, ids: Sequence[int]) -> str:
        return self.processor.decode(list(ids))

    def save(self, path: Path) -> None:
        path.write_bytes(self.model)


@dataclass
class WordTokenizer:
    """Whole words, as in TensorFlow's tutorial."""

    words: list[str]  # by falling count, after the reserved ids
    split_punctuation: bool
    normalize_digits: bool
    symbols: list[str]

    suffix = ".json"
    fallback = (UNK,)
    banned = (PAD, BOS)

    def __len__(self) -> int:
        return len(RESERVED) + len(self.words)

    @cached_property
    def pieces(self) -> list[str]:
        return [*RESERVED, *self.words]

    @cached_property
    def _ids(self) -> dict[str, int]:
        return {word: number for number, word in enumerate(self.words, len(RESERVED))}

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        symbol = "|".join(map(re.escape, sorted(self.symbols, key=len, reverse=True))) or "(?!)"
        marks = _PUNCTUATION * self.split_punctuation
        return re.compile(rf"{symbol}|(?:(?!{symbol})[^\s{marks}])+|\S", re.ASCII)

    def split(self, text: str) -> list[str]:
        tokens = self._pattern.findall(text)
        return (
            [t if t in self.symbols else re.sub("[0-9]", "0", t) for t in tokens] if self.normalize_digits else tokens
        )

    def encode(self, text: str) -> list[int]:
        return [self._ids.get(token, UNK) for token in self.split(text)]

    def encode_each(self, texts: list[str], thread_count: int = 1) -> list[list[int]]:
        return list(map(self.encode, texts))

    def decode(self, ids: Sequence[int]) -> str:
        text = " ".join(self.pieces[number] for number in ids)
        if self.split_punctuation:
            text = re.sub(r'" (.*?) "', r'"\1"', text)
            text = re.sub(r"(?<=\d )([.,:]) (?=\d)", r"\1", text)
            text = re.sub(r" (?=[.,!?:;)'])|(?<=[(']) ", "", text)
        return text

    def save(self, path: Path) -> None:
        write_json(path, {name: getattr(self, name) for name in self.__dataclass_fields__})


Tokenizer = PieceTokenizer | WordTokenizer | PretrainedTokenizer


def mark_ids(tokenizer: Tokenizer) -> dict[str, int]:
    """Empty if the vocabulary has no marks."""
    ids = {piece: number for number, piece in enumerate(tokenizer.pieces) if len(piece) == 1 and piece in ALL_MARKS}
    return ids if len(ids) == len(ALL_MARKS) else {}


@dataclass
class Vocabulary:
    source: Tokenizer
    target: Tokenizer
    profile: Profile | None = None  # of the source text that it was learned from

    @property
    def joint(self) -> bool:
        return self.source is self.target

    def has_ids_of(self, other: Vocabulary) -> bool:
        return self.source.pieces == other.source.pieces and self.target.pieces == other.target.pieces

    def extends(self, other: Vocabulary) -> bool:
        """Whether a model with the other vocabulary can learn under this one. A pretrained one takes new pieces."""
        if isinstance(other.target, PretrainedTokenizer):
            return self.target.pieces[: len(other.target)] == other.target.pieces
        return self.has_ids_of(other)

    def text_layer(self, languages: tuple[str, str], glossary: Glossary | None = None) -> TextLayer:
        profile = self.profile or Profile.of_pieces(self.source.pieces)
        knows_marks = bool(mark_ids(self.source) and mark_ids(self.target))
        return TextLayer(languages, profile, knows_marks, glossary or Glossary())

    def encode(
        self, sources: Sequence[str], targets: Sequence[str], layer: TextLayer | None = None
    ) -> tuple[Sequences, Sequences]:
        """Pairs as a model learns them or, without a text layer, as they are."""
        if len(sources) != len(targets):
            raise NmtflowError(f"{len(sources):,} sources but {len(targets):,} targets")
        pairs = [(tidy(source), tidy(target)) for source, target in zip(sources, targets, strict=True)]
        if layer:
            pairs = [layer.pair(source, target) for source, target in pairs]
        return (
            Sequences.of([self.source.encode(source) for source, _ in pairs]),
            Sequences.of([self.target.encode(target) for _, target in pairs]),
        )

    def save(self, folder: Path) -> None:
        sides = {"joint": self.source} if self.joint else {"source": self.source, "target": self.target}
        for name, tokenizer in sides.items():
            tokenizer.save(folder / f"{name}{tokenizer.suffix}")
        if self.profile:
            self.profile.save(folder)

    @classmethod
    def load(cls, folder: Path) -> Vocabulary:
        def side(name: str) -> Tokenizer | None:
            if (path := folder / f"{name}{PieceTokenizer.suffix}").exists():
                return PieceTokenizer(path.read_bytes())
            if (path := folder / f"{name}{PretrainedTokenizer.suffix}").exists():
                return PretrainedTokenizer.load(path)
            path = folder / f"{name}{WordTokenizer.suffix}"
            return WordTokenizer(**read_json(path)) if path.exists() else None

        joint = side("joint")
        source, target = joint or side("source"), joint or side("target")
        if source is None or target is None:
            raise NmtflowError(f"no tokeniser in {folder}")
        return cls(source, target, Profile.load(folder))
