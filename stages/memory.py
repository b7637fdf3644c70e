"""What a translator's folder says of the text that it and its ancestors learned from."""

from itertools import chain, islice
from pathlib import Path

import numpy as np

from nmtflow.corpus.lines import existing, read_blocks
from nmtflow.corpus.seen import Seen, untagged
from nmtflow.files import link, read_json, write_lines
from nmtflow.layout import CLEAN, IDS, TRANSLATOR
from nmtflow.text.made_up import has_rare_phrases, load_lines, made_up_lines, save_lines

KEPT_FOR_SCORING = 300  # a parent's first lines, which are not rehearsed
# In a run's data:
TO_REHEARSE = "to_rehearse.txt"
OLD_LINES = "old_lines.txt"
OLD_DEV = "old_dev"
_SAMPLE_LINES = 40_000
_STILL_THERE = 0.8  # of the parent's sentences: a corpus that has so many rehearses them by itself


def note_what_is_learned(folder: Path, parent: Path | None, languages: tuple[str, str], tags: list[str]) -> None:
    """Writes into a new run's data, from the prepared corpus."""
    texts = [Path(text) for text in read_json(IDS / "texts.json")]
    own = Seen().with_texts(texts, tags)
    inherited = Seen.load(parent) if parent else Seen()
    own.joined(inherited).save(folder)
    old_lines = _parents_lines(parent, languages) if parent else []
    has_old_text = len(inherited.hashes) and np.isin(inherited.hashes, own.hashes).mean() >= _STILL_THERE
    if old_lines[KEPT_FOR_SCORING:] and not has_old_text:
        write_lines(folder / TO_REHEARSE, old_lines[KEPT_FOR_SCORING:])
    if old_lines:
        write_lines(folder / OLD_LINES, old_lines[:KEPT_FOR_SCORING])
    old_dev = [text for code in languages if parent and (text := _text_beside(parent, "dev", code))]
    for text in old_dev if len(old_dev) == len(languages) else ():
        link(text, folder / f"{OLD_DEV}{text.suffix}", copy=True)
    if not (parent and _is_pretrained(parent)):
        inherited_lines = [] if parent and has_rare_phrases(parent) else old_lines
        save_lines(folder, _made_up_from(texts[0], tags), inherited_lines)


def _parents_lines(parent: Path, languages: tuple[str, str]) -> list[str]:
    """A model that has none of its own may still lie in its project, beside its text."""
    if tuple(read_json(parent / "config.json")["languages"]) != languages or _is_pretrained(parent):
        return []
    text = _text_beside(parent, "train", languages[0])
    return load_lines(parent) or (_made_up_from(text, []) if text else [])


def _is_pretrained(model: Path) -> bool:
    return bool(read_json(model / "config.json").get("pretrained"))


def _text_beside(model: Path, split: str, language: str) -> Path | None:
    is_in_a_project = model.parts[-2:] == TRANSLATOR.parts
    return existing(model.parents[1] / CLEAN / f"{split}.{language}") if is_in_a_project else None


def _made_up_from(text: Path, tags: list[str]) -> list[str]:
    """From lines all over a corpus of up to a million, and from the start of a larger one."""
    lines = list(islice(chain.from_iterable(read_blocks(text)), 25 * _SAMPLE_LINES))
    return made_up_lines([untagged(line.decode(), tags) for line in lines[:: 1 + len(lines) // _SAMPLE_LINES]])
