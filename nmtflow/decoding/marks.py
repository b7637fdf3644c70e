"""Rules of search that keep a model from leaving out a mark, or a whole sentence."""

import math
from collections.abc import Callable, Mapping

from nmtflow.text.marks import Order

# Ending is not forbidden while a mark is missing: a model that has lost its place would then ramble on, and
# putting the mark in afterwards harms less.
MISSING_MARK_PENALTY = 6.0


class EachMarkOnce:
    """And in a valid order. Its state is the keys of the spans that have been written, in the source's order."""

    def __init__(self, order: Order, tokens: dict[str, int], end: int) -> None:
        """`tokens` has the mark of each key in `order`. Keys may share one."""
        self.order = order
        self.tokens = tokens
        self.end = end
        self.allowed = frozenset(tokens.values())
        self._penalties: dict[str, dict[int, float]] = {}

    def start(self) -> str:
        return ""

    def advance(self, written: str, token: int) -> str:
        if token not in self.allowed:
            return written
        keys = written + self._next_keys(written).get(token, "")
        return "".join(key for key in self.order.keys if key in keys)

    def penalties(self, written: str) -> Mapping[int, float]:
        if written not in self._penalties:
            next_keys = self._next_keys(written)
            valid = self.order.allowed(written)
            penalties = {token: math.inf for token in self.allowed if next_keys.get(token) not in valid}
            if next_keys:
                penalties[self.end] = MISSING_MARK_PENALTY
            self._penalties[written] = penalties
        return self._penalties[written]

    def _next_keys(self, written: str) -> dict[int, str]:
        """A mark stands for the first of its spans that is still missing."""
        return {self.tokens[key]: key for key in reversed(self.order.keys) if key not in written}


class NotEmpty:
    """Its state is the tokens that cannot come next: the end and the spaces so far, until there is text."""

    allowed = ()

    def __init__(self, decode: Callable[[list[int]], str], end: int) -> None:
        self.decode = decode
        self.end = end

    def start(self) -> tuple[int, ...]:
        return (self.end,)

    def advance(self, forbidden: tuple[int, ...], token: int) -> tuple[int, ...]:
        is_still_empty = forbidden and not self.decode([token]).strip()
        return (*forbidden, token) if is_still_empty else ()

    def penalties(self, forbidden: tuple[int, ...]) -> Mapping[int, float]:
        return dict.fromkeys(forbidden, math.inf)
