"""Any text file as ids of its words or characters, in one pass."""

import itertools
from collections import defaultdict
from pathlib import Path

import numpy as np

from nmtflow.corpus.lines import read_blocks
from nmtflow.errors import NmtflowError
from nmtflow.tokens import EOS, RESERVED

_LINE_END = "\ud800"  # a lone surrogate, which no UTF-8 text can hold


def index_text(path: Path, ids_file: Path, by_characters: bool) -> tuple[np.ndarray, list[str]]:
    """Writes the ids to `ids_file`; returns them memory-mapped, with the name of each id."""
    numbers = defaultdict(itertools.count(len(RESERVED)).__next__, {_LINE_END: EOS})
    with ids_file.open("wb") as file:
        for lines in read_blocks(path, cut_at=b" "):
            words = f" {_LINE_END} ".join([*(line.decode() for line in lines), ""]).split()
            tokens = "".join(words) if by_characters else words
            file.write(np.fromiter(map(numbers.__getitem__, tokens), np.uint32, len(tokens)).data)
    if len(numbers) == 1:
        raise NmtflowError(f"{path} holds no text")
    return np.asarray(np.memmap(ids_file, np.uint32, "r")), [*RESERVED, *list(numbers)[1:]]
