"""What people call languages."""

import re
from collections.abc import Iterable
from functools import cache

_OTHER_NAMES = {
    "ar": "ara arabic", "cs": "ces czech", "da": "dan danish", "de": "deu ger german deutsch", "el": "ell greek",
    "en": "eng english anglais englisch inglés", "es": "spa spanish español espagnol", "fi": "fin finnish",
    "fr": "fra fre french français francais", "he": "heb hebrew", "hi": "hin hindi", "hu": "hun hungarian",
    "id": "ind indonesian", "it": "ita italian italiano", "ja": "jpn jp japanese 日本語", "km": "khm khmer",
    "ko": "kor korean 한국어", "lo": "lao", "my": "mya burmese", "nl": "nld dutch nederlands",
    "no": "nor norwegian norsk", "pl": "pol polish", "pt": "por portuguese português", "ro": "ron romanian",
    "ru": "rus russian русский", "sv": "swe swedish", "th": "tha thai", "tr": "tur turkish türkçe",
    "uk": "ukr ukrainian", "vi": "vie vietnamese", "zh": "zho chi cmn cn chinese 中文",
}  # fmt: skip
CODE_OF = {name: code for code, names in _OTHER_NAMES.items() for name in (code, *names.split())}
UNSPACED = ("zh", "yue", "ja", "th", "lo", "km", "my")  # written without spaces between words


@cache
def base_language(name: str) -> str:
    """`zh` for `zh_TW`, `cmn`, `zho_Hant` or `Chinese (Taiwan)`."""
    base = re.split(r"[-_@]| ?\(", name.strip().lower())[0]
    if base in CODE_OF or len(base) <= 2:
        return CODE_OF.get(base, base)
    return _more_codes().get(base, base)


@cache
def _more_codes() -> dict[str, str]:
    """Three-letter codes and English names, from Unicode's CLDR."""
    from babel.core import Locale, get_global

    aliases = {alias: code for alias, code in get_global("language_aliases").items() if len(code) == 2}
    names = {name.lower(): code for code, name in Locale("en").languages.items() if code.isalpha() and len(name) > 3}
    return aliases | names


@cache
def likeness(name: str, language: str) -> int:
    """2 if a file's name for a language is the project's own, 1 if it is a variety of it in the same script, else 0."""
    name, language = (code.strip().lower().replace("-", "_") for code in (name, language))
    if name == language:
        return 2
    bases = {"no" if base == "nb" else base for base in map(base_language, (name, language))}
    scripts = {_chinese_script(name), _chinese_script(language)} - {None}
    return 1 if len(bases) == 1 and len(scripts) <= 1 else 0


def _chinese_script(code: str) -> str | None:
    subtags = set(code.split("_")[1:]) if base_language(code) == "zh" else set()
    if "hans" in subtags or subtags & {"cn", "sg"}:
        return "simplified"
    return "traditional" if subtags & {"hant", "tw", "hk", "mo"} else None


def match_languages(names: Iterable[str], languages: tuple[str, str]) -> tuple[str, str] | None:
    """The two of a file's language names that stand for the source and the target."""
    return _best_match(tuple(names), languages)


@cache
def _best_match(names: tuple[str, ...], languages: tuple[str, str]) -> tuple[str, str] | None:
    sources, targets = ([name for name in names if likeness(name, language)] for language in languages)
    matches = [(source, target) for source in sources for target in targets if source != target]
    return max(matches, key=lambda match: sum(map(likeness, match, languages)), default=None)


def is_reversed(source: str, target: str, languages: tuple[str, str]) -> bool | None:
    """Whether a file that declares these languages, either of which may be "", runs against the project's direction.

    None if it is in other languages.
    """

    def fit(order: Iterable[str]) -> int:
        scores = [likeness(name, language) for name, language in zip((source, target), order, strict=True) if name]
        return sum(scores) if all(scores) else -1

    straight, reverse = fit(languages), fit(reversed(languages))
    return None if max(straight, reverse) < 0 else reverse > straight
