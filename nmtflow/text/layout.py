"""The shape of a text, which a model never sees: fenced code, line breaks, columns and outer whitespace."""

from collections.abc import Iterator

import regex

from nmtflow.text.spans import KEY, Role, Span, Spans, keys_of

_BLANK = rf"\t-\r\x1c-\x1f\x85\u2028\u2029{keys_of(Role.FRAME)}"
_GAP = regex.compile(rf"[ {_BLANK}]{{2,}}|[{_BLANK}]|^ | \Z")
_LINE = regex.compile(r"[^\n]*\n|[^\n]+")
_FENCE = regex.compile(r"[ \t]*+(?:(?P<fence>`{3,}+)[^`]*|(?P<fence>~{3})(?:[^~][^`]*)?)")
_ODD_BREAK = regex.compile(r"[\v\f\x1c-\x1f\x85\u2028\u2029]|\r(?!\n)")  # some programs would see a new line
_LETTER = regex.compile(r"\p{L}")
_COLUMN_GAP = "   "  # two spaces are a slip, unless they follow no word, as after an option


class Fences:
    """Follows Markdown's fenced code through the lines of a text."""

    def __init__(self) -> None:
        self.opened = ""

    def split(self, text: str) -> Iterator[tuple[str, bool]]:
        """Stretches of the text, each with whether it is code."""
        if not self.opened and "```" not in text and "~~~" not in text:
            yield text, False
            return
        prose: list[str] = []
        for line in _LINE.findall(text):
            if self._is_code(line):
                if prose:
                    yield "".join(prose), False
                yield line, True
                prose = []
            else:
                prose.append(line)
        yield "".join(prose), False

    def _is_code(self, line: str) -> bool:
        if self.opened:
            mark = line.strip()
            if mark.startswith(self.opened) and not mark.strip(self.opened[0]):
                self.opened = ""
            return True
        if match := _FENCE.fullmatch(line):
            self.opened = match["fence"]
        return bool(self.opened)


def split_runs(text: str, spans: Spans) -> list[str]:
    """Runs of hidden text and the layout between them: run, layout, run, and so on.

    A line break or tab in the middle of a sentence becomes a symbol in it.
    """
    if text.isprintable() and "  " not in text and text == text.strip(" "):
        return [text]
    pieces = []
    run = []
    end = 0
    for match in _GAP.finditer(text):
        run.append(text[end : match.start()])
        end = match.end()
        gap = _ODD_BREAK.sub(" ", match[0])
        before = text[match.start() - 1 : match.start()]
        after = text[end : end + 1]
        breaks = "\n" in gap or "\t" in gap
        goes_on = (before.isalpha() or before == ",") and after.islower() and gap.count("\n") < 2
        is_column = _COLUMN_GAP in gap or ("  " in gap and len(run) == 1 and not _LETTER.search(run[0]))
        if not before or not after or KEY.search(gap) or ((breaks or is_column) and not goes_on):
            pieces += ["".join(run), gap]
            run = []
        else:
            run.append(spans.hide(Span(Role.SYMBOL, gap)) if breaks else " ")
    return [*pieces, "".join(run) + text[end:]]
