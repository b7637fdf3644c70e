"""How each family of models is told which languages to translate."""

import re
from collections.abc import Iterable
from typing import Any

from nmtflow.corpus.languages import base_language
from nmtflow.corpus.tags import closest, english_name, language_tag
from nmtflow.errors import NmtflowError

Languages = tuple[str, str]
Prefixes = tuple[list[str], list[str]]  # the pieces before a source, and those after the decoder's start token
_LISTED = 12
_MARIAN_CODE = re.compile(r">>(\w+)<<")
_M2M_CODE = re.compile(r"__([a-z]{2,3})__|([a-z]{3}_[A-Z][a-z]{3})")
_T5_TASK = re.compile(r"translation_(\w+)_to_(\w+)")


def prefixes(config: dict[str, Any], tokenizer: Any, pieces: list[str], languages: Languages) -> Prefixes:
    match config["model_type"]:
        case "t5":
            return tokenizer.tokenize(_t5_task(config, languages).strip()), []
        case "marian":
            return _marian_code(tokenizer, pieces, languages), []
    codes = _codes(_M2M_CODE, pieces)
    return [codes[_choose(languages[0], codes, "from")]], [codes[_choose(languages[1], codes, "into")]]


def own_languages(tokenizer: Any) -> Languages | None:
    """Those of a Marian model that has only one pair."""
    declared = getattr(tokenizer, "source_lang", None), getattr(tokenizer, "target_lang", None)
    source, target = map(_single_language, declared)
    return (source, target) if source and target else None


def _t5_task(config: dict[str, Any], languages: Languages) -> str:
    tasks = {
        found.groups(): task["prefix"]
        for name, task in (config.get("task_specific_params") or {}).items()
        if (found := _T5_TASK.fullmatch(name))
    }
    if not tasks:
        return "translate {} to {}:".format(*(english_name(base_language(code)) for code in languages))
    source = _choose(languages[0], [source for source, _ in tasks], "from")
    target = _choose(languages[1], [target for own, target in tasks if own == source], "into")
    return tasks[source, target]


def _marian_code(tokenizer: Any, pieces: list[str], languages: Languages) -> list[str]:
    """A model for a group of languages, such as `roa`, does not say which they are, except by its target codes."""
    if source := _single_language(tokenizer.source_lang):
        _choose(languages[0], [source], "from")
    if codes := _codes(_MARIAN_CODE, pieces):
        return [codes[_choose(languages[1], codes, "into")]]
    if target := _single_language(tokenizer.target_lang):
        _choose(languages[1], [target], "into")
    return []


def _single_language(declared: str | None) -> str | None:
    base = base_language(declared or "")
    return base if len(base) == 2 else None


def _codes(pattern: re.Pattern[str], pieces: list[str]) -> dict[str, str]:
    """The language in each piece that names one, with that piece."""
    return {found[found.lastindex or 0]: found[0] for found in map(pattern.fullmatch, pieces) if found}


def _choose(wanted: str, offered: Iterable[str], way: str) -> str:
    by_tag = {language_tag(code): code for code in reversed(list(offered))}  # of two spellings, the first
    if tag := closest(wanted, by_tag):
        return by_tag[tag]
    known = sorted(by_tag.values())
    more = f" and {len(known) - _LISTED} more" if len(known) > _LISTED else ""
    raise NmtflowError(f"it does not translate {way} {wanted}, only {way} {', '.join(known[:_LISTED])}{more}")
