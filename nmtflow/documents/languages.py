"""Refuses a document that is in other languages than the model's."""

import re
from collections.abc import Sequence
from pathlib import Path

import regex
from babel import localedata

from nmtflow.corpus.identify import get_likelier_language
from nmtflow.corpus.languages import base_language
from nmtflow.corpus.lines import plain_name
from nmtflow.corpus.records import Languages
from nmtflow.corpus.tags import closest, get_region, get_script, language_tag
from nmtflow.errors import NmtflowError

_LOCALE_AT_END = re.compile(r"(?:^|[._-])([a-z]{2}(?:[_-](?:[A-Z][a-z]{3}|[A-Za-z]{2}|\d{3}))*(?:@\w+)?)$")
_MARGIN, _MARGIN_IF_NAMED = 3, 10  # in nats. Low, because a false refusal loses nothing
_MIN_SCRIPT_FRACTION = 0.2  # of the letters; placeholders and names are in Latin script in every language


def check_languages(path: Path, declared: Languages, languages: Languages) -> None:
    """Either of `declared` may be "". The source's region does not matter, but the target's does."""
    source, target = declared
    if source and not closest(source, [language_tag(languages[0])]):
        raise _make_error(f"{path} is to be translated from {source}", languages)
    if target and not _is_same_locale(target, languages[1]):
        raise _make_error(f"{path} is to be translated into {target}", languages)


def check_undeclared_target(path: Path, translations: Sequence[str], languages: Languages) -> None:
    """For a file that states no target language: its name and its existing `translations` must not show another."""
    remedy = ". If that is wrong, state the target language in the file"
    stem = Path(plain_name(path)).stem
    in_name = _LOCALE_AT_END.search(path.absolute().parents[1].name if path.parent.name == "LC_MESSAGES" else stem)
    named = in_name[1] if in_name and localedata.exists(base_language(in_name[1])) else None
    if named and not _is_same_locale(named, languages[1]):
        raise _make_error(f"{path} is named for the language {named}", languages, f"{remedy}, or rename it")
    text = " ".join(translations)
    if other_language := get_likelier_language(text, languages[1], _MARGIN_IF_NAMED if named else _MARGIN):
        raise _make_error(f"{path} has translations that look like the language {other_language}", languages, remedy)
    script, letter_count = get_script(languages[1]), sum(map(str.isalpha, text))
    if (
        script in ("Latn", "Cyrl")
        and len(regex.findall(rf"\p{{{script}}}", text)) < _MIN_SCRIPT_FRACTION * letter_count
    ):
        raise _make_error(f"{path} has translations in another script than {script}", languages, remedy)


def _is_same_locale(name: str, language: str) -> bool:
    """A code without a region matches every region, and one without a script has its usual script."""
    regions = {get_region(name), get_region(language)} - {None}
    return closest(name, [language_tag(language)]) is not None and len(regions) <= 1


def _make_error(finding: str, languages: Languages, remedy: str = "") -> NmtflowError:
    return NmtflowError(f"{finding}, but the model translates {languages[0]} into {languages[1]}{remedy}")
