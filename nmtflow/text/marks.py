"""Marks are the tokens that stand for spans inside a model, and `Order` is where they may go."""

from nmtflow.text.spans import Role, Spans, role_of

# Unicode sets these noncharacters aside for a program's own use, so they mean nothing in anybody's text.
MARKS = {
    Role.WORD: "\ufdd0\ufdd1\ufdd2\ufdd3\ufdd4\ufdd5",
    Role.NUMBER: "\ufdd6\ufdd7\ufdd8\ufdd9",
    Role.OPEN: "\ufdda\ufddb\ufddc",
    Role.CLOSE: "\ufddd\ufdde\ufddf",
    Role.SYMBOL: "\ufde0\ufde1\ufde2",
}
ALL_MARKS = "".join(MARKS.values())
_OUTSIDE = ""  # the parent of what no tag encloses


def pair_tags(keys: list[str], spans: Spans) -> dict[str, str]:
    """The closing tag of each opening one that has one here. The pairs are well nested."""
    pairs: dict[str, str] = {}
    unclosed: list[str] = []
    for key in keys:
        if role_of(key) is Role.OPEN:
            unclosed.append(key)
        elif role_of(key) is Role.CLOSE:
            namesakes = [place for place, opening in enumerate(unclosed) if spans[opening].name == spans[key].name]
            if namesakes:
                pairs[unclosed[namesakes[-1]]] = key
                del unclosed[namesakes[-1] :]
    return pairs


def assign_marks(keys: list[str], pairs: dict[str, str]) -> dict[str, str]:
    """A mark for each key. A sentence with more spans than there are marks uses them again."""
    marks: dict[str, str] = {}
    used = dict.fromkeys(MARKS, 0)
    for key in keys:
        if key in marks:
            continue
        role = role_of(key)
        if role in (Role.OPEN, Role.CLOSE) and key not in pairs:
            role = Role.SYMBOL
        number = used[role] % len(MARKS[role])
        used[role] += 1
        marks[key] = MARKS[role][number]
        if key in pairs:
            marks[pairs[key]] = MARKS[Role.CLOSE][number]
    return marks


class Order:
    """Spans may move as the target language likes, but each stays inside the tags that enclose it.

    Unnumbered placeholders, and tags whose other half is in another sentence, also keep their order.
    """

    def __init__(self, keys: list[str], spans: Spans) -> None:
        self.keys = keys
        self.pairs = pair_tags(keys, spans)
        self.parents: dict[str, str] = {}
        self.needs: dict[str, set[str]] = {key: set() for key in keys}  # what must come earlier
        closing = set(self.pairs.values())
        enclosing = [_OUTSIDE]
        last_in_order: set[str] = set()
        for place, key in enumerate(keys):
            self.parents[key] = enclosing[-1]
            if key in self.pairs:
                enclosing.append(key)
            elif key in closing:
                opening = enclosing.pop()
                inside = set(keys[keys.index(opening) + 1 : place])
                self.needs[key] = inside
                # Once the tag is open, nothing outside it can be written, so that must come first.
                self.needs[opening] = {needed for inner in inside for needed in self.needs[inner]} - inside
            elif spans[key].in_order or role_of(key) in (Role.OPEN, Role.CLOSE):
                self.needs[key] = last_in_order
                last_in_order = {key}

    def allowed(self, written: str) -> list[str]:
        """The keys that may follow those written so far, in the source's order. There is one unless all are written."""
        done = set(written)
        unclosed = [key for key in written if key in self.pairs and self.pairs[key] not in done]
        parent = unclosed[-1] if unclosed else _OUTSIDE
        return [key for key in self.keys if key not in done and self.parents[key] == parent and self.needs[key] <= done]
