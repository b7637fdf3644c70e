"""Whether text is in its stated language, by the model that py3langid brings with it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

from nmtflow.corpus.languages import base_language
from nmtflow.corpus.records import Block, Languages
from nmtflow.errors import NmtflowError

_LINE_BYTES = 30  # a shorter line is not judged
_LINE_MARGIN = 10  # by which a line's stated language may trail the likeliest, in nats
_PASSAGE_BYTES = 100
_PASSAGE_MARGIN = 0.5  # the same for a passage, in nats a byte. Close kin, such as Malay and Indonesian, are within it
_PASSAGES = 20
_LEAST_PASSAGES = 5
_MOST = 0.8
_MAX_SAMPLE_BYTES = 20_000
_SAMPLE_MARGIN = 0.1  # in nats a byte


def _ranking(text: bytes) -> dict[str, float]:
    """Likeliest first."""
    import py3langid

    return dict(py3langid.rank(text))


@cache
def _known_code(language: str) -> str | None:
    code = base_language(language)
    code = {"nb": "no", "fil": "tl"}.get(code, code)
    return code if code in _ranking(b"text") else None


def require_known(languages: Languages) -> list[str]:
    codes = [_known_code(language) or "" for language in languages]
    if "" in codes:
        unknown = languages[codes.index("")]
        raise NmtflowError(f"clean.language_filter does not know the language {unknown}: switch it off")
    return codes


def is_foreign(line: bytes, code: str) -> bool:
    if len(line) < _LINE_BYTES:
        return False
    ranking = _ranking(line)
    return max(ranking.values()) - ranking[code] > _LINE_MARGIN


def get_likelier_language(text: str, language: str, min_margin: float) -> str | None:
    """Return the language that fits `text` better than `language` by over `min_margin` nats, if any."""
    sample = text.encode()[:_MAX_SAMPLE_BYTES]
    if not sample or not (code := _known_code(language)):
        return None
    ranking = _ranking(sample)
    margin = max(ranking.values()) - ranking[code]
    return next(iter(ranking)) if margin > max(min_margin, _SAMPLE_MARGIN * len(sample)) else None


class Side:
    """Passages from all over one side of a file."""

    def __init__(self, lines: list[bytes]) -> None:
        passages = list(_passages(lines[:: max(1, len(lines) // (20 * _PASSAGES))]))
        passages = passages[:: max(1, len(passages) // _PASSAGES)] if len(passages) >= _LEAST_PASSAGES else []
        self.rankings = [(len(passage), _ranking(passage)) for passage in passages]

    def is_in(self, language: str) -> bool | None:
        """None if the language is unknown, or the text too short or too mixed to say."""
        if not self.rankings or not (code := _known_code(language)):
            return None
        fits = [max(ranking.values()) - ranking[code] < _PASSAGE_MARGIN * size for size, ranking in self.rankings]
        share = sum(fits) / len(fits)
        return None if 1 - _MOST < share < _MOST else share >= _MOST

    @property
    def likeliest(self) -> str:
        firsts = [next(iter(ranking)) for _, ranking in self.rankings]
        return max(firsts, key=firsts.count)


def _passages(lines: list[bytes]) -> Iterator[bytes]:
    passage = b""
    for line in lines:
        passage += line[: 5 * _PASSAGE_BYTES] + b" "
        if len(passage) >= _PASSAGE_BYTES:
            yield passage
            passage = b""


@dataclass
class Identified:
    fits: tuple[bool | None, bool | None]  # whether each side is in its language
    is_swapped: bool
    problem: str  # "" if there is none

    @classmethod
    def of(cls, block: Block, languages: Languages) -> Identified:
        sides = Side(block.sources), Side(block.targets)
        fits = sides[0].is_in(languages[0]), sides[1].is_in(languages[1])
        crossed = sides[1].is_in(languages[0]), sides[0].is_in(languages[1])
        if (False, True) in zip(fits, crossed, strict=True) and True not in fits and False not in crossed:
            return cls(fits, True, swapped_problem(languages))
        problems = [
            f"its {language} side looks like the language {side.likeliest}"
            for side, language, fit in zip(sides, languages, fits, strict=True)
            if fit is False
        ]
        return cls(fits, False, " and ".join(problems))


def swapped_problem(languages: Languages) -> str:
    return (
        f"its sides are swapped, with {languages[1]} where {languages[0]} should be; "
        "exchange its files or column names, or give the source `columns: [2, 1]`"
    )
