"""The spaces around spans, for a model and for a reader.

A model sees a tag or symbol right after the word before it, so that every word has the tokens that it always has.
"""

import regex

from nmtflow.text.characters import SPACED_LETTER
from nmtflow.text.spans import ASIDES, KEY, Role, Spans, keys_of, role_of

_TAG = keys_of(Role.OPEN, Role.CLOSE)
_STANDING = keys_of(Role.WORD, Role.NUMBER)
_RUN = regex.compile(rf" ?(?:[{keys_of(*ASIDES)}] *)+")
_WORDLIKE = regex.compile(rf"(?V1)[{SPACED_LETTER}\d{_STANDING}]")
_STANDING_KEY = regex.compile(f"[{_STANDING}]")
_ADDRESS = regex.compile(r"-|[\w~.:+-]*[/.@_\\]")  # or a path, an option or an identifier
_GOES_ON = regex.compile(r"[-/_.=?#&@]+\w")
_TAG_KEY = regex.compile(f"[{_TAG}]")
_TAGGED_WORD = regex.compile(rf"(?V1)(?<!{SPACED_LETTER}){SPACED_LETTER}++(?:[{_TAG}]++{SPACED_LETTER}++)++")


def around_whole_words(text: str) -> str:
    """Moves tags out of the middle of a word: <b>F</b>ile becomes <b>File</b>."""

    def move(word: regex.Match) -> str:
        tags = KEY.findall(word[0])
        leading = next((place for place, tag in enumerate(tags) if role_of(tag) is Role.CLOSE), len(tags))
        return "".join(tags[:leading]) + KEY.sub("", word[0]) + "".join(tags[leading:])

    return _TAGGED_WORD.sub(move, text) if _TAG_KEY.search(text) else text


def for_the_model(text: str) -> str:
    def close_up(run: regex.Match) -> str:
        keys = run[0].replace(" ", "")
        after_a_gap = " " in run[0] or not run.start()
        opens = role_of(keys[-1]) is Role.OPEN and after_a_gap
        separates = after_a_gap or any(role_of(key) is Role.SYMBOL for key in keys)
        has_gap = run[0].endswith(" ") or opens or (separates and _is_wordlike(text, run.end()))
        return keys + " " if has_gap else keys

    return _RUN.sub(close_up, text).rstrip(" ")


def for_the_reader(text: str, source: str, spans: Spans) -> str:
    """Opening tags move up to the word that they open, and other spans are spaced as in the source."""

    def space_out(run: regex.Match) -> str:
        spaced = ""
        gap = " " in run[0]  # a space between the words on either side is still to be written
        for key in run[0].replace(" ", ""):
            place = source.index(key)
            if role_of(key) is Role.OPEN:
                spaced += " " + key if gap else key
                gap = False
            elif role_of(key) is Role.CLOSE:
                spaced += key
            elif spans[key].text.isspace():
                spaced += key
                gap = False
            else:
                spaced += " " + key if source[place - 1 : place] == " " else key
                gap = (gap or _is_wordlike(run.string, run.end())) and not _is_wordlike(source, place + 1)
        return spaced + " " if gap else spaced

    def set_apart(match: regex.Match) -> str:
        """A span that touches a word would become part of it, unless it did so in the source."""
        key, text = match[0], match.string
        place = source.index(key)
        before = _is_wordlike(text, match.start() - 1) and not _is_wordlike(source, place - 1)
        after = _is_wordlike(text, match.end()) and not _is_wordlike(source, place + 1)
        if spans[key].role is Role.WORD and _ADDRESS.match(spans[key].text) and not _GOES_ON.match(source, place + 1):
            after = after or bool(_GOES_ON.match(text, match.end()))
        if _STANDING_KEY.match(text, match.end()):  # that one sets itself apart
            after = False
        elif spans[key].text[-1].isdecimal() and spans[key].role is Role.NUMBER:  # 3rd becomes 3e
            after = text[match.end() : match.end() + 1].isdecimal()
        return (" " if before else "") + key + (" " if after else "")

    spaced = _RUN.sub(space_out, around_whole_words(_STANDING_KEY.sub(set_apart, text)))
    return regex.sub(" {2,}", " ", spaced).strip(" ")


def _is_wordlike(text: str, place: int) -> bool:
    return place >= 0 and bool(_WORDLIKE.match(text, place))
