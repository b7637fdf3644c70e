"""Numbers and product codes. A number keeps its digits; its separators may follow the target language."""

import re
from functools import cache, lru_cache

import regex

from nmtflow.text.spans import Role, Span, Spans

LEAST_GUARANTEED_DIGITS = 3
_LONGEST_QUANTITY = 40  # characters; a longer number is only ever copied
_GROUP_MARKS = ",.'’ \xa0\u202f\u2009"
_NUMBER = r"\d{1,3}(?:[ '’\xa0\u202f\u2009]\d{3}(?!\d))++(?:[.,]\d++)?|\d++(?:[.,]\d++|[-/]\d++(?![.,]\d))*+"
NUMBER = regex.compile(_NUMBER)
_PART = r"(?:[A-Za-z]*+\d[A-Za-z\d]*+|[A-Z]++)(?![\p{Latin}\d])"
_CODE = rf"(?=[A-Za-z\d/.-]{{0,30}}(?:[A-Za-z]-?\d|\d[-/]?[A-Z])){_PART}(?:[-/.]{_PART})*+"
_MIXED_CASE = r"[A-Z]?[a-z]++[A-Z][a-z]{2}[A-Za-z\d]*+(?!\p{Latin})"  # iPhone, YouTube
_CODE_OR_NUMBER = regex.compile(rf"(?<![\p{{Latin}}\d])(?P<code>{_CODE}|{_MIXED_CASE})|{_NUMBER}")
_MAY_HOLD_ONE = re.compile(r"[\dA-Z](?:(?<=\d)|(?<=[a-z].))")
# These are a number and a word: 2nd, 10km, 1990S, 3-YEAR-OLD.
_NOT_A_CODE = regex.compile(r"[\d.,/-]++(?:[a-z]*|ST|ND|RD|TH|S|[AP]M|(?<=-)[A-Z]{3,}(?:-[A-Z]+)*)|[A-Z./-]+")
_QUANTITY_SIGN = regex.compile(r"[%\p{Sc}]")


def hide_numbers_and_codes(text: str, spans: Spans, languages: tuple[str, str]) -> str:
    def hide_number(match: regex.Match) -> str:
        is_quantity = bool(_QUANTITY_SIGN.search(match.string, max(0, match.start() - 2), match.end() + 2))
        return spans.hide(_number_span(match[0], languages, is_quantity))

    def hide(match: regex.Match) -> str:
        if not match["code"]:
            return hide_number(match)
        if _NOT_A_CODE.fullmatch(match[0]):
            return NUMBER.sub(hide_number, match[0])
        return spans.hide(Span(Role.WORD, match[0], pattern=whole(match[0])))

    if not (first := _MAY_HOLD_ONE.search(text)):
        return text
    return _CODE_OR_NUMBER.sub(hide, text, pos=text.rfind(" ", 0, first.start()) + 1)


def whole(text: str) -> str:
    """A pattern for this text where it is not part of a longer word or code."""
    start = r"(?<![\p{Latin}\d])" if text[0].isalnum() else ""
    end = r"(?![\p{Latin}\d])" if text[-1].isalnum() else ""
    return start + regex.escape(text) + end


def digits_of(number: str) -> str:
    """In ASCII, whatever the script."""
    return "".join(str(int(digit)) for digit in number if digit.isdecimal())


@lru_cache(4096)
def _number_span(number: str, languages: tuple[str, str], is_quantity: bool) -> Span:
    translation = _localized(number, languages, is_quantity)
    required = len(digits_of(number)) >= LEAST_GUARANTEED_DIGITS
    return Span(Role.NUMBER, number, translation, pattern=_spellings(number, languages[0]), required=required)


@cache
def _separators(language: str) -> tuple[str, str] | None:
    """Of thousands and of decimals, by Unicode's locale data."""
    from babel import Locale, UnknownLocaleError, numbers  # slow to import, and few lines need it

    try:
        locale = Locale.parse(language.replace("-", "_"))
    except UnknownLocaleError, ValueError:
        return None
    return numbers.get_group_symbol(locale), numbers.get_decimal_symbol(locale)


def _parsed(number: str, language: str) -> tuple[list[str], str] | None:
    """The groups of the whole part, and the decimals, if the language would write a number so."""
    if len(number) > _LONGEST_QUANTITY:
        return None
    if number.isdecimal():
        return [number], ""
    if not (separators := _separators(language)):
        return None
    group, point = map(regex.escape, separators)
    between = r"\s" if separators[0].isspace() else group
    integer = rf"(?P<group>[1-9]\d{{0,2}})(?:{between}(?P<group>\d{{3}}))+|(?P<group>\d+)"
    match = regex.fullmatch(rf"(?:{integer})(?:{point}(?P<decimals>\d+))?", number)
    return (match.captures("group"), match["decimals"] or "") if match else None


def _localized(number: str, languages: tuple[str, str], is_quantity: bool) -> str:
    """3.14 may be a version or a section, so a bare decimal is left as it is."""
    if number.isdecimal() or not (parsed := _parsed(number, languages[0])):
        return number
    groups, decimals = parsed
    separators = _separators(languages[1])
    if not separators or not (len(groups) > 1 or is_quantity or groups == ["0"]):
        return number
    group, point = separators
    return group.replace("\u202f", "\xa0").join(groups) + (point + decimals if decimals else "")


def _spellings(number: str, language: str) -> str:
    """A pattern for the same value: thousands may be grouped in any way, but a decimal point stays where it is."""
    if parsed := _parsed(number, language):
        groups, decimals = parsed
        body = regex.sub(r"(?<=\d)(?=(?:\d{3})+$)", f"[{_GROUP_MARKS}]?", "".join(groups))
        body += f"[.,]{decimals}" if decimals else ""
    else:
        body = r"\s".join(map(regex.escape, number.split()))
    return rf"(?<!\d[.,]?){body}(?![.,]?\d)"
