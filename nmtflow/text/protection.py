"""Finds the spans that are known by their shape: addresses, paths, code, placeholders, tags and emoji."""

import html
import re
from collections.abc import Sequence
from functools import cache

import regex

from nmtflow.text.shapes import SHAPES
from nmtflow.text.spans import Role, Span, Spans

# What the program that shows a translation would take for syntax.
SYNTAX = re.compile(r"[%{}<>`\\]")
_ROLES = {"frame": Role.FRAME, "symbol": Role.SYMBOL, "open": Role.OPEN, "close": Role.CLOSE, "count": Role.NUMBER}
# Most lines have none of this, and are spared the search. For such scans `re` is several times as fast as `regex`.
_RARE_CHARACTER = re.compile(r"""[^a-zA-Z\d ,.;:!?'’"“”«»()\xa0。，、À-\u1fff\u3041-\u3296\u3400-\ud7ff-]""")
_ODD_PUNCTUATION = re.compile(r"[.:(-](?:(?<=[.:])[A-Za-z:]|(?<=\()\)|(?<=-)(?<!\w-)(?! ))")
_LIST_MARK = re.compile(r" *(?:-|\(?\w{1,3}[.)]) ")
_CLOSED_NAME = regex.compile(r"</([\w:.-]+)")
_UNNUMBERED = regex.compile(r"%(?![(%\d{]|[A-Z_]{3})|%\d++(?!\$)[.\d]*[A-Za-z]|\{(?:[!:][^{}]*)?\}")
_NUMERIC = regex.compile(r"%[^%]*(?:[diufg]|<PRI\w+>)|\{\{?\s*\$?(?:n|num|number|count|total)\s*\}?\}")


@cache
def _shapes() -> regex.Pattern:
    kinds = "|".join(f"(?P<{kind}>{pattern}\n)" for kind, pattern in SHAPES.items())
    return regex.compile(kinds, regex.VERBOSE | regex.MULTILINE | regex.VERSION1)


def hide_shapes(text: str, spans: Spans, own_patterns: Sequence[regex.Pattern] = ()) -> str:
    """Hides each span behind its key. What the user's own patterns match comes first."""
    if not own_patterns:
        if not (_RARE_CHARACTER.search(text) or _ODD_PUNCTUATION.search(text) or _LIST_MARK.match(text)):
            return text
        closed = set(_CLOSED_NAME.findall(text.lower()))
        return _shapes().sub(lambda match: _hide(match, spans, closed), text)
    hidden = []
    end = 0
    for match in own_patterns[0].finditer(text):
        if match[0]:
            hidden.append(hide_shapes(text[end : match.start()], spans, own_patterns[1:]))
            hidden.append(spans.hide(Span(Role.WORD, match[0])))
            end = match.end()
    return "".join(hidden) + hide_shapes(text[end:], spans, own_patterns[1:])


def invented_syntax(translation: str) -> list[tuple[int, int]]:
    """Where a model has written a tag or a placeholder of its own."""
    if not SYNTAX.search(translation):
        return []
    kinds = ("placeholder", "element", "open", "close")
    return [match.span() for match in _shapes().finditer(translation) if _kind(match) in kinds]


def _kind(match: regex.Match) -> str:
    return next(kind for kind in SHAPES if match[kind] is not None)


def _hide(match: regex.Match, spans: Spans, closed: set[str]) -> str:
    """`closed` has the names of the text's closing tags."""
    text, kind = match[0], _kind(match)
    letter_before = match.string[match.start() - 1 : match.start()].isalpha()
    letter_after = match.string[match.end() : match.end() + 1].isalpha()
    if text.startswith("&"):  # caf&eacute; is a word, and its translation has other letters
        character = html.unescape(text)
        is_letter = character.isalpha() and (letter_before or letter_after)
        if is_letter or (character in ("'", "’") and letter_before and letter_after):
            return character
    role = _ROLES.get(kind, Role.WORD)
    if kind == "element" and (letter_before or letter_after):
        role = Role.SYMBOL
    if kind == "placeholder" and _NUMERIC.fullmatch(text):
        role = Role.NUMBER
    in_order = kind == "placeholder" and bool(_UNNUMBERED.search(text))
    name = (match["name"] or "").lower()
    if kind == "open" and text.startswith("<") and name not in closed and not letter_after:  # as in: use <name> here
        role, in_order = Role.WORD, True
    return spans.hide(Span(role, text, name=name, in_order=in_order))
