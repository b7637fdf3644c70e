"""Learns a tokeniser from the word counts of an even sample of the whole text."""

import io
import logging
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import filterfalse
from pathlib import Path
from typing import Any

import numpy as np
from sentencepiece import SentencePieceTrainer

from nmtflow.corpus.lines import read_blocks, tidy
from nmtflow.errors import NmtflowError
from nmtflow.parallel import ordered_map
from nmtflow.text.characters import normalize
from nmtflow.text.marks import ALL_MARKS
from nmtflow.text.profile import Profile
from nmtflow.tokens import BOS, EOS, PAD, RESERVED, UNK
from nmtflow.vocab.characters import extended
from nmtflow.vocab.pretrained import PretrainedTokenizer
from nmtflow.vocab.settings import TokenizerSettings, VocabSettings
from nmtflow.vocab.tokenizers import SPACE_MARK, PieceTokenizer, Tokenizer, Vocabulary, WordTokenizer

MAX_DISTINCT_WORDS = 1_000_000  # bounds SentencePiece's memory
_LEARNABLE = re.compile(rf"[^\0-\x1f{SPACE_MARK}]{{1,200}}")  # longer runs, as in unspaced text, are learned in parts
_PROCESSES_FROM_BYTES = 8 << 20
_MOST_PROFILE_LINES = 100_000
_ALWAYS_THERE = len(RESERVED) + 256
log = logging.getLogger(__name__)


def sample_lines(path: Path, most_lines: int) -> list[bytes]:
    """A seeded reservoir sample."""
    random, sample, seen = np.random.default_rng(0), list[bytes](), 0
    for lines in read_blocks(path, cut_at=b" "):
        room = most_lines - len(sample)
        sample += lines[:room]
        slots = random.integers(np.arange(seen + 1, seen + len(lines) + 1))
        for number in room + np.flatnonzero(slots[room:] < most_lines):
            sample[slots[number]] = lines[number]
        seen += len(lines)
    return sample


def sample_words(path: Path, most_lines: int) -> Counter[str]:
    return count_words(sample_lines(path, most_lines), path)


def count_words(sample: list[bytes], path: Path) -> Counter[str]:
    written = Counter[bytes]()
    for start in range(0, len(sample), 1000):
        written.update(b" ".join(sample[start : start + 1000]).split())
    counts = Counter(dict(zip(map(bytes.decode, written), written.values(), strict=True)))
    _break_up(counts, str.isprintable, lambda word: tidy(word).split(" "))
    del counts[""]
    if not counts:
        raise NmtflowError(f"{path} holds no text")
    return counts


def learn_vocabulary(texts: Sequence[Path], settings: VocabSettings, tags: Sequence[str] = ()) -> Vocabulary:
    """For a translator, from its source and target text."""
    is_large = texts[0].stat().st_size > _PROCESSES_FROM_BYTES
    survey = partial(_survey, most_lines=settings.sample, source=texts[0], tags=tags)
    (source_words, profile), (target_words, _) = ordered_map(survey, texts, pool_from=2 if is_large else 3)
    sides = [source_words + target_words] if settings.joint else [source_words, target_words]
    # A vocabulary of whole words is for repeating TensorFlow's tutorial, which has no marks.
    symbols = [*tags] if settings.kind == "word" else [*tags, *ALL_MARKS]
    with ThreadPoolExecutor(2) as pool:
        tokenizers = list(pool.map(lambda words: learn_tokenizer(words, settings, symbols), sides))
    return Vocabulary(tokenizers[0], tokenizers[-1], profile)


def adapt_vocabulary(
    parent: Vocabulary, texts: Sequence[Path], languages: tuple[str, str], settings: VocabSettings, tags: Sequence[str]
) -> tuple[Vocabulary, dict[str, Any]]:
    """For fine-tuning on these texts, with notes for the report."""
    profile = learn_profile(sample_lines(texts[0], settings.sample), tags)
    inherited = parent.text_layer(languages).profile.drop_rare_words(parent.source.pieces)
    vocabulary = replace(parent, profile=profile.joined(inherited))
    if not isinstance(parent.target, PretrainedTokenizer):
        return vocabulary, {}
    targets = (normalize(line.decode()) for lines in read_blocks(texts[1]) for line in lines)
    vocabulary, characters = extended(vocabulary, targets, [*tags, *settings.symbols])
    return vocabulary, {"characters": characters}


def learn_profile(sample: list[bytes], tags: Sequence[str]) -> Profile:
    return Profile.learn(map(bytes.decode, sample[:: 1 + len(sample) // _MOST_PROFILE_LINES]), tags)


def _survey(text: Path, most_lines: int, source: Path, tags: Sequence[str]) -> tuple[Counter[str], Profile | None]:
    sample = sample_lines(text, most_lines)
    words = count_words(sample, text)
    _break_up(words, lambda word: normalize(word) == word, lambda word: normalize(word).split())
    return words, learn_profile(sample, tags) if text == source else None


def learn_tokenizer(words: Counter[str], settings: TokenizerSettings, more_symbols: Iterable[str] = ()) -> Tokenizer:
    symbols = list(dict.fromkeys([*settings.symbols, *more_symbols]))
    tokenizer = (_learn_words if settings.kind == "word" else _learn_pieces)(words, settings, symbols)
    if len(tokenizer) < settings.size and settings.kind != "char":
        log.info("The text gives %d entries, fewer than vocab.size (%d); using those", len(tokenizer), settings.size)
    return tokenizer


def coverage(tokenizer: Tokenizer, words: Mapping[str, int]) -> dict[str, Any]:
    """`coverage` is the share of running words spelt without the unknown token or single bytes."""
    fallback, tokens, unknown, covered = set(tokenizer.fallback), 0, 0, 0
    for word, count in words.items():
        ids = tokenizer.encode(word)
        tokens, unknown = tokens + count * len(ids), unknown + count * ids.count(UNK)
        covered += count * fallback.isdisjoint(ids)
    total = sum(words.values())
    figures = {"coverage": covered / total, "unknown_rate": unknown / tokens, "tokens_per_word": tokens / total}
    return {"size": len(tokenizer)} | {name: round(value, 5) for name, value in figures.items()}


def _break_up(counts: dict[str, int], is_whole: Callable[[str], Any], parts_of: Callable[[str], list[str]]) -> None:
    """Gives each other word's count to its parts. Nearly all are whole, and those cost no step in Python."""
    for word in list(filterfalse(is_whole, counts)):
        if (parts := parts_of(word)) != [word]:
            count = counts.pop(word)
            for part in parts:
                counts[part] = counts.get(part, 0) + count


def _unused(name: str, symbols: list[str]) -> str:
    """A name for a reserved id that none of the user's symbols has."""
    return _unused(f"<{name}>", symbols) if name in symbols else name


def _too_small(settings: TokenizerSettings, least: int) -> NmtflowError:
    return NmtflowError(f"vocab.size is {settings.size}, but a {settings.kind} vocabulary needs at least {least}")


def _learn_words(words: Counter[str], settings: TokenizerSettings, symbols: list[str]) -> WordTokenizer:
    if (room := settings.size - len(RESERVED) - len(symbols)) < 2:
        raise _too_small(settings, settings.size - room + 2)
    rules = settings.split_punctuation, settings.normalize_digits, symbols
    splitter, counts = WordTokenizer([], *rules), Counter[str]()
    for word, count in words.items():
        for token in splitter.split(word):
            counts[token] += count
    ranked = sorted(counts.keys() - set(symbols), key=lambda token: (-counts[token], token))
    return WordTokenizer([*ranked[:room], *symbols], *rules)


def _without_rare_characters(parts: dict[str, int], words: Counter[str], alphabet: int) -> Counter[str]:
    characters, common = Counter[str](), Counter[str]()
    for word, count in words.most_common(MAX_DISTINCT_WORDS):  # ties go to the commoner word
        for character in "".join(_LEARNABLE.findall(word)):
            characters[character] += count
    rare = dict.fromkeys((ord(character) for character, _ in characters.most_common()[alphabet:]), " ")
    for part, count in parts.items():
        common.update(dict.fromkeys(filter(None, part.translate(rare).split(" ")), count))
    return common


def _learn_pieces(words: Counter[str], settings: TokenizerSettings, symbols: list[str]) -> PieceTokenizer:
    if (room := settings.size - _ALWAYS_THERE - len(symbols)) < 2:
        raise _too_small(settings, settings.size - room + 2)
    parts = dict(words.most_common(MAX_DISTINCT_WORDS) if len(words) > MAX_DISTINCT_WORDS else words)
    _break_up(parts, _LEARNABLE.fullmatch, _LEARNABLE.findall)
    # Characters past this many are spelt in bytes, so that a large alphabet leaves room for longer pieces.
    alphabet = room - 1 if settings.kind == "char" else max(min(room - 1, 100), room * 3 // 4)
    if len(set("".join(parts))) > alphabet:
        parts = _without_rare_characters(parts, words, alphabet)
    model = io.BytesIO()
    SentencePieceTrainer.train(
        sentence_iterator=(f"{part}\t{parts[part]}" for part in sorted(parts)),  # the order changes a unigram model
        input_format="tsv",
        model_writer=model,
        model_type=settings.kind,
        vocab_size=settings.size,
        hard_vocab_limit=False,
        user_defined_symbols=symbols,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        byte_fallback=True,
        character_coverage=1.0,
        pad_id=PAD,
        bos_id=BOS,
        eos_id=EOS,
        unk_id=UNK,
        pad_piece=_unused("<pad>", symbols),
        bos_piece=_unused("<s>", symbols),
        eos_piece=_unused("</s>", symbols),
        unk_piece=_unused("<unk>", symbols),
        num_threads=4,  # fixed, because it changes the unigram model
        minloglevel=2,
    )
    return PieceTokenizer(model.getvalue())
