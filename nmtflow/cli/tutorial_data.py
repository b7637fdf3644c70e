"""The data of `nmtflow tutorial`, with the vocabulary and ids files that translate.py leaves."""

import argparse
import os
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from nmtflow.batching.buckets import make_buckets
from nmtflow.batching.sequences import Sequences
from nmtflow.corpus.archives import unpack
from nmtflow.corpus.download import Downloads
from nmtflow.corpus.formats import read_test_set
from nmtflow.corpus.lines import plain_name, read_lines
from nmtflow.corpus.sources import find_files
from nmtflow.errors import NmtflowError
from nmtflow.files import fingerprint, replacing, write_lines
from nmtflow.layout import RAW
from nmtflow.project.params import Params
from nmtflow.tokens import EOS, RESERVED
from nmtflow.training.translation import TranslationData
from nmtflow.vocab.encode import encode_file
from nmtflow.vocab.learn import learn_tokenizer, sample_words
from nmtflow.vocab.tokenizers import Tokenizer, Vocabulary, WordTokenizer


def prepare(flags: argparse.Namespace, recipe: Params) -> TranslationData:
    train, dev = (flags.from_train_data, flags.to_train_data), (flags.from_dev_data, flags.to_dev_data)
    if any(any(pair) and not all(pair) for pair in (train, dev)):
        raise NmtflowError("--from_..._data and --to_..._data go together")
    if not all(train):
        train, dev = _wmt(flags.data_dir, recipe, dev)
    dev = dev if all(dev) else train
    sizes = flags.from_vocab_size, flags.to_vocab_size
    tokenizers, sides = [], []
    for side, size, text, dev_text in zip(("from", "to"), sizes, train, dev, strict=True):
        tokenizers.append(_vocabulary(flags.data_dir / f"vocab{size}.{side}", text, size, recipe))
        sides.append(_ids(text, tokenizers[-1], size, flags.data_dir))
        _ids(dev_text, tokenizers[-1], size, flags.data_dir)
    if len(sides[0]) != len(sides[1]):
        raise NmtflowError(f"{train[0]} has {len(sides[0]):,} lines but {train[1]} has {len(sides[1]):,}")
    most = flags.max_train_data_size or len(sides[0])
    source, target = (Sequences(side.ids, side.offsets[: most + 1]) for side in sides)
    dev_text = read_test_set(dev[0], dev[1], 1 if dev == train else None)  # of the training text, its start
    buckets = make_buckets(source, target, recipe.buckets)
    vocabulary = Vocabulary(tokenizers[0], tokenizers[1])
    return TranslationData(recipe.corpus.languages, vocabulary, (source, target), buckets, dev_text)


def _wmt(folder: Path, recipe: Params, dev: tuple[Path, Path]) -> tuple[tuple[Path, Path], tuple[Path, Path]]:
    """Archives that translate.py already downloaded to the folder are used where they lie."""
    downloads, raw = Downloads(folder, folder / "nmtflow"), folder / "nmtflow" / "raw"
    if not raw.exists():
        archives = [replace(a, url=a.name) if (folder / a.name).exists() else a for a in recipe.corpus.archives]
        downloads.check_space(archives)
        with replacing(raw, folder=True) as draft:
            for archive in archives:
                unpack(archive, downloads.fetch(archive)[0], draft)
    places = (
        str(raw.resolve() / Path(sources[0].path).relative_to(RAW))
        for sources in (recipe.corpus.train, recipe.corpus.dev)
    )
    [train], [news] = (find_files(place, recipe.corpus.languages, folder) for place in places)
    return (train[0], train[1]), dev if all(dev) else (news[0], news[1])


def _vocabulary(path: Path, text: Path, size: int, recipe: Params) -> Tokenizer:
    if path.exists():
        print(f"Using the vocabulary {path}")
        lines = read_lines(path)
        if tuple(lines[: len(RESERVED)]) != RESERVED:
            raise NmtflowError(f"{path} does not start with {', '.join(RESERVED)}")
        return WordTokenizer(lines[len(RESERVED) :], True, True, [])
    print(f"Creating vocabulary {path} from data {text}", flush=True)
    tokenizer = learn_tokenizer(sample_words(text, recipe.vocab.sample), replace(recipe.vocab, size=size))
    write_lines(path, tokenizer.pieces)
    return tokenizer


def _ids(text: Path, tokenizer: Tokenizer, size: int, data_dir: Path) -> Sequences:
    """Training reads a binary copy that is named by the text and vocabulary, so it is never stale."""
    folder = data_dir / "nmtflow" / fingerprint(text, tokenizer.pieces)
    listing = (text.parent if os.access(text.parent, os.W_OK) else data_dir) / f"{plain_name(text)}.ids{size}"
    if is_new := not folder.exists():
        print(f"Tokenizing data in {text}", flush=True)
        with replacing(folder, folder=True) as draft:
            encode_file(text, tokenizer, draft / "text")
    sequences = Sequences.open(folder / "text")
    if is_new or not listing.exists():
        names = np.array([f"{number} " for number in range(len(tokenizer))], object)
        names[EOS] = "\n"
        with replacing(listing) as draft, draft.open("w") as file:
            cuts = [*sequences.offsets[::10_000], len(sequences.ids)]
            for start, end in pairwise(cuts):
                file.write("".join(names[sequences.ids[start:end]]).replace(" \n", "\n"))
    return sequences
