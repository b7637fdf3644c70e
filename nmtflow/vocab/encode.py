"""Text files to ids. Words repeat, so each is tokenised once and then looked up."""

import threading
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, islice
from pathlib import Path

import numpy as np

from nmtflow.batching.sequences import Sequences, id_type
from nmtflow.corpus.lines import read_blocks, tidy
from nmtflow.errors import NmtflowError
from nmtflow.kernels.words import look_up, remember, spell_out
from nmtflow.parallel import ordered_map
from nmtflow.progress import progress
from nmtflow.text.layer import TextLayer
from nmtflow.tokens import EOS
from nmtflow.vocab.tokenizers import Tokenizer, Vocabulary

MAX_TABLE_ROWS = 1 << 23  # 128 MiB, for half as many words
_IDS_PER_ROW = 4


class _Encoder:
    """The first words met stay for good: nearly all common ones are among them."""

    def __init__(self, tokenizer: Tokenizer, text_bytes: int) -> None:
        self.tokenizer, self.stored = tokenizer, id_type(len(tokenizer))
        self.table = np.zeros((min(MAX_TABLE_ROWS, 1 << (text_bytes // 4 + 16).bit_length()), 2), np.int64)
        self.pool, self.filled = np.zeros(_IDS_PER_ROW * len(self.table), self.stored), np.zeros(2, np.int64)
        self.table_lock = threading.Lock()

    def __call__(self, block: bytes) -> np.ndarray:
        with self.table_lock:
            spans, keys, text = look_up(np.frombuffer(block, np.uint8), self.table)
        words = text.tobytes().decode().split(" ")[:-1]
        distinct = list(dict.fromkeys(words))
        encoded = dict(zip(distinct, self.tokenizer.encode_each(distinct), strict=True)) | {"\n": [EOS]}
        spellings = list(map(encoded.__getitem__, words))
        counts, ids = np.fromiter(map(len, spellings), np.int64), np.fromiter(chain(*spellings), self.stored)
        with self.table_lock:
            remember(self.table, self.pool, self.filled, keys, counts, ids)
        return spell_out(spans, self.pool, counts, ids)


def encode_file(path: Path, tokenizer: Tokenizer, prefix: Path) -> None:
    def blocks() -> Iterator[bytes]:
        for lines in _shown(read_blocks(path, cut_at=b" "), path):
            yield _block([tidy(line.decode()) for line in lines])

    encoder = _Encoder(tokenizer, path.stat().st_size)
    with Sequences.writer(prefix) as write:
        for ids in ordered_map(encoder, blocks(), in_threads=True):
            write(ids)


def encode_pairs(
    texts: Sequence[Path], vocabulary: Vocabulary, languages: tuple[str, str], prefixes: Sequence[Path]
) -> None:
    """A tidy parallel text, through the text layer."""
    source_blocks = _shown(read_blocks(texts[0]), texts[0])
    targets = chain.from_iterable(read_blocks(texts[1]))
    blocks = ((b"\n".join(lines), b"\n".join(islice(targets, len(lines)))) for lines in source_blocks if lines)
    encode_source = _Encoder(vocabulary.source, texts[0].stat().st_size)
    encode_target = _Encoder(vocabulary.target, texts[1].stat().st_size)
    with Sequences.writer(prefixes[0]) as write_source, Sequences.writer(prefixes[1]) as write_target:
        for source, target in ordered_map(partial(_prepare, vocabulary.text_layer(languages)), blocks):
            write_source(encode_source(source))
            write_target(encode_target(target))


def _prepare(layer: TextLayer, block: tuple[bytes, bytes]) -> tuple[bytes, bytes]:
    sources, targets = (side.decode().split("\n") for side in block)
    prepared_sources, prepared_targets = zip(*map(layer.pair, sources, targets), strict=True)
    return _block(prepared_sources), _block(prepared_targets)


def _block(lines: Sequence[str]) -> bytes:
    """As the encoder takes it: a space follows each word and each line's end."""
    return " \n ".join([*lines, ""]).encode()


def _shown(blocks: Iterator[list[bytes]], path: Path) -> Iterator[list[bytes]]:
    count = 0
    with progress(f"Encoding {path.name}") as show:
        for lines in blocks:
            yield lines
            count += len(lines)
            show(None, f"{count:,} lines")
    if not count:
        raise NmtflowError(f"{path} holds no text")
