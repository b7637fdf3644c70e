"""Languages as BCP 47 tags, however a client or a model spells them."""

from collections.abc import Iterable

from babel import Locale
from babel.core import get_global

from nmtflow.corpus.languages import base_language

_LIBRETRANSLATE_CODES = {"pb": "pt-BR", "zt": "zh-Hant"}
_SCRIPT_MODIFIERS = {"latin": "Latn", "iqtelif": "Latn", "cyrillic": "Cyrl", "devanagari": "Deva", "arabic": "Arab"}


def language_tag(name: str) -> str:
    """The BCP 47 spelling: `pt-BR` for `pt_br`, `sr-Latn` for `sr@latin`, and `en` for `English`."""
    name = _LIBRETRANSLATE_CODES.get(name.lower(), name)
    locale, _, modifier = name.lower().partition("@")
    name = locale.partition(".")[0]  # without a POSIX locale's charset
    scripts = [script for word, script in _SCRIPT_MODIFIERS.items() if word in modifier]
    subtags = scripts + name.replace("_", "-").split("-")[1:]
    spelled = [subtag.title() if _is_script(subtag) else subtag.upper() for subtag in subtags]
    return "-".join([base_language(name), *spelled])


def english_name(tag: str) -> str:
    language, _, variant = tag.partition("-")
    name = Locale("en").languages.get(language, language)
    return f"{name} ({variant})" if variant else name


def closest(wanted: str, tags: Iterable[str]) -> str | None:
    """The tag itself, or else one that differs only in region: `en` stands in for `en-GB`, but not `zh` for `zh-TW`."""
    wanted = language_tag(wanted)
    tags = sorted(tags)
    if wanted in tags:
        return wanted
    return next((tag for tag in tags if _written_form(tag) == _written_form(wanted)), None)


def get_region(name: str) -> str | None:
    """The region that `name` states."""
    return next((subtag for subtag in language_tag(name).split("-")[1:] if len(subtag) == 2 or subtag.isdigit()), None)


def get_script(name: str) -> str | None:
    """The script that `name` states, or else its usual one."""
    return _written_form(language_tag(name))[1]


def _is_script(subtag: str) -> bool:
    return len(subtag) == 4


def _written_form(tag: str) -> tuple[str, str | None]:
    """The language and its script, which is the usual one of the region unless the tag states it."""
    language, *subtags = tag.split("-")
    likely = get_global("likely_subtags")
    usual = likely.get(tag.replace("-", "_")) or likely.get(language, language)
    scripts = filter(_is_script, subtags + usual.split("_")[1:])
    return "no" if language == "nb" else language, next(scripts, None)
