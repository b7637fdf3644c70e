"""The engine, as the text layer sees a model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from nmtflow.decoding.beam import Hypothesis
from nmtflow.decoding.engine import Engine
from nmtflow.decoding.marks import EachMarkOnce, NotEmpty
from nmtflow.decoding.rules import Rule
from nmtflow.text.attempts import Attempt
from nmtflow.text.marks import Order
from nmtflow.text.placing import Alignment
from nmtflow.text.rounds import Answer
from nmtflow.vocab.tokenizers import Tokenizer, Vocabulary

LINES_PER_THREAD = 128
MAX_AHEAD_CHARACTERS = 400  # a longer line is probably split into sentences
Pair = tuple[tuple[int, ...], tuple[int, ...]]  # source and target ids


@dataclass
class Answerer:
    """For one block of lines."""

    engine: Engine
    search: Callable[..., list[list[Hypothesis]]]  # the engine's, with its settings given
    vocabulary: Vocabulary
    mark_ids: dict[str, int]  # in the target
    room: int

    def __post_init__(self) -> None:
        self._ids: dict[str, list[int]] = {}  # a sentence is measured first, and then translated
        self._attention: dict[Pair, np.ndarray] = {}
        self._repair_candidates: list[Pair] = []  # whose attention is computed in one batch, if any is needed

    def encode_ahead(self, lines: Sequence[str]) -> None:
        """Encodes `lines` on several threads. Most lines reach the model unchanged, and then need no other encoding."""
        if thread_count := min(torch.get_num_threads() // 2, len(lines) // LINES_PER_THREAD):
            texts = [line for line in lines if len(line) <= MAX_AHEAD_CHARACTERS]
            self._ids.update(zip(texts, self.vocabulary.source.encode_each(texts, 2 * thread_count), strict=True))

    def encode(self, text: str) -> list[int]:
        if text not in self._ids:
            self._ids[text] = self.vocabulary.source.encode(text)
        return self._ids[text]

    def size(self, text: str) -> int:
        return len(self.encode(text))

    def answer(self, attempts: list[Attempt]) -> list[list[Answer]]:
        sources = [self.encode(attempt.source) for attempt in attempts]
        results = self.search(sources, rules=list(map(self.rule, attempts)))
        if self.engine.has_used_gpu:  # where a batch costs about as much as one sentence
            with_spans = (index for index, attempt in enumerate(attempts) if attempt.sentence.keys)
            pairs = ((sources[index], ids) for index in with_spans for ids, _ in results[index])
            self._repair_candidates = [(tuple(source), tuple(target)) for source, target in pairs]
        answers = list(map(self._decode, sources, results))
        # An empty answer is rare, and a rule for every sentence would slow the search.
        empty = [number for number, ranked in enumerate(answers) if not ranked[0].text.strip()]
        rule = NotEmpty(self.vocabulary.target.decode, self.engine.decoder.special.end)
        retried = self.search([sources[number] for number in empty], rules=[rule] * len(empty))
        for number, hypotheses in zip(empty, retried, strict=True):
            answers[number] = self._decode(sources[number], hypotheses)
        return answers

    def rule(self, attempt: Attempt) -> Rule | None:
        if not attempt.marks:
            return None
        order = Order([key for key in attempt.sentence.keys if key in attempt.marks], attempt.sentence.spans)
        tokens = {key: self.mark_ids[mark] for key, mark in attempt.marks.items()}
        return EachMarkOnce(order, tokens, self.engine.decoder.special.end)

    def _decode(self, source: list[int], hypotheses: list[Hypothesis]) -> list[Answer]:
        decode = self.vocabulary.target.decode
        return [Answer(decode(ids), score, partial(self._align, source, ids)) for ids, score in hypotheses]

    def _align(self, source: list[int], target: list[int]) -> Alignment:
        pair = tuple(source), tuple(target)
        if pair not in self._attention:
            pairs, self._repair_candidates = [pair, *self._repair_candidates], []
            self._attention.update(zip(pairs, self.engine.compute_attention(*zip(*pairs, strict=True)), strict=True))
        weights = self._attention[pair][:-1, :-1]  # without the end tokens
        return Alignment(weights, _ends(self.vocabulary.source, source), _ends(self.vocabulary.target, target))


def _ends(tokenizer: Tokenizer, ids: list[int]) -> list[int]:
    return [len(tokenizer.decode(ids[: count + 1])) for count in range(len(ids))]
