"""HTML as runs of text to translate, between markup that is kept as it came."""

import html
import re
from dataclasses import dataclass, field
from html.parser import HTMLParser
from itertools import accumulate, groupby
from typing import Literal

from nmtflow.errors import NmtflowError

_INLINE = {
    "a", "abbr", "b", "bdi", "bdo", "big", "cite", "code", "data", "del", "dfn", "em", "font", "i", "img", "ins", "kbd",
    "mark", "math", "q", "s", "samp", "small", "span", "strike", "strong", "sub", "sup", "svg", "time", "tt", "u",
    "var", "wbr",
}  # fmt: skip
_VOID = {"area", "base", "br", "col", "embed", "hr", "img", "input", "link", "meta", "source", "track", "wbr"}
_NOT_PROSE = {"code", "kbd", "math", "pre", "samp", "script", "style", "svg", "textarea", "var"}
_STAND_IN = re.compile(r"(</?t\d+/?>)")
_SPACES = re.compile(r"[ \t\r\n\f]+")

_Kind = Literal["text", "open", "close", "object", "break"]  # an object stands in a sentence; a break ends it


@dataclass
class _Token:
    kind: _Kind
    start: int
    tag: str = ""
    source: str = ""


@dataclass
class Run:
    """Text with its inline tags, each as a plain stand-in such as `<t1>`, which a translator keeps."""

    text: str = ""
    tags: dict[str, str] = field(default_factory=dict)

    def restore(self, translation: str) -> str:
        """HTML in which nothing but the source's own tags is markup."""
        parts = _STAND_IN.split(translation)
        return "".join(self.tags.get(part) or _as_text(part) for part in parts)


def split_html(source: str) -> list[str | Run]:
    tokens = _Tokenizer(source).read()
    _break_at_unpaired_tags(tokens)
    parts: list[str | Run] = []
    for _, group in groupby(tokens, lambda token: token.kind == "break"):
        members = list(group)
        if any(token.kind == "text" and token.source.strip() for token in members):
            parts.append(_run_of(members))
        else:
            parts.append("".join(token.source for token in members))
    return parts


def prose_of(source: str) -> str:
    """The text that would be translated, without tags."""
    return " ".join(_STAND_IN.sub("", part.text) for part in split_html(source) if isinstance(part, Run))


def _as_text(text: str) -> str:
    return html.escape(html.unescape(text), quote=False)


def _run_of(tokens: list[_Token]) -> Run:
    tags = {}
    texts = []
    opened = []
    for number, token in enumerate(tokens):
        if token.kind == "text":
            texts.append(_SPACES.sub(" ", _as_text(token.source)))  # in HTML a line's end is only a space
            continue
        if token.kind == "open":
            opened.append(number)
            stand_in = f"<t{number}>"
        elif token.kind == "close":
            stand_in = f"</t{opened.pop()}>"
        else:
            stand_in = f"<t{number}/>"
        tags[stand_in] = token.source
        texts.append(stand_in)
    return Run("".join(texts), tags)


def _break_at_unpaired_tags(tokens: list[_Token]) -> None:
    """A tag whose partner is missing, or lies beyond a break, must not move."""
    opened: list[_Token] = []
    for token in tokens:
        if token.kind == "open":
            opened.append(token)
        elif token.kind == "close" and opened and opened[-1].tag == token.tag:
            opened.pop()
        elif token.kind in ("close", "break"):
            for unpaired in (*opened, token):
                unpaired.kind = "break"
            opened.clear()


class _Tokenizer(HTMLParser):
    """Notes where each token starts. An element that is not to be translated is one token, with all that it holds."""

    def __init__(self, source: str) -> None:
        super().__init__()
        self._source = source
        self._line_starts = [0, *accumulate(len(line) + 1 for line in source.split("\n"))]
        self._tokens = [_Token("break", 0)]
        self._skipped_tag = ""
        self._skipped_depth = 0

    def read(self) -> list[_Token]:
        try:
            self.feed(self._source + "\n")  # the line end tells the parser that the last text is whole
        except AssertionError as fault:
            raise NmtflowError(f"q is not HTML: {fault}") from None
        self._skipped_depth = 0
        self._add("break")  # holds a tag that was never finished, if there is one
        ends = [token.start for token in self._tokens[1:]] + [len(self._source)]
        for token, end in zip(self._tokens, ends, strict=True):
            token.source = self._source[token.start : end]
        return self._tokens

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag in _VOID:
            self.handle_startendtag(tag, attrs)
        elif self._skipped_depth:
            if tag == self._skipped_tag:
                self._skipped_depth += 1
        elif tag in _NOT_PROSE or _opts_out(dict(attrs)):
            self._add("object" if tag in _INLINE else "break")
            self._skipped_tag = tag
            self._skipped_depth = 1
        else:
            self._add("open" if tag in _INLINE else "break", tag)

    def handle_startendtag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self._add("object" if tag in _INLINE else "break")

    def handle_endtag(self, tag: str) -> None:
        if not self._skipped_depth:
            self._add("close" if tag in _INLINE else "break", tag)
        elif tag == self._skipped_tag:
            self._skipped_depth -= 1

    def handle_data(self, data: str) -> None:
        self._add("text")

    def handle_comment(self, data: str) -> None:
        self._add("object")

    def handle_decl(self, decl: str) -> None:
        self._add("break")

    def handle_pi(self, data: str) -> None:
        self._add("break")

    def unknown_decl(self, data: str) -> None:
        self._add("break")

    def _add(self, kind: _Kind, tag: str = "") -> None:
        if not self._skipped_depth:
            line, column = self.getpos()
            self._tokens.append(_Token(kind, self._line_starts[line - 1] + column, tag))


def _opts_out(attributes: dict[str, str | None]) -> bool:
    classes = (attributes.get("class") or "").split()
    return (attributes.get("translate") or "").lower() == "no" or "notranslate" in classes
