"""A trained language model at work."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from nmtflow.batching.sequences import Sequences
from nmtflow.corpus.lines import tidy
from nmtflow.decoding.beam import Finished
from nmtflow.decoding.rules import Constraints
from nmtflow.decoding.scoring import check_lengths, scored_batches
from nmtflow.decoding.search import search
from nmtflow.decoding.settings import SearchSettings
from nmtflow.decoding.strategies import Sampling
from nmtflow.errors import NmtflowError
from nmtflow.hardware import pick_device
from nmtflow.models.base import TokenModel
from nmtflow.models.store import LanguageModelConfig, load_model
from nmtflow.settings import parse
from nmtflow.vocab.tokenizers import Vocabulary


@dataclass
class LanguageModel:
    config: LanguageModelConfig
    vocabulary: Vocabulary
    model: TokenModel

    @classmethod
    def load(cls, folder: str | Path, device: str = "auto") -> LanguageModel:
        return cls(*load_model(Path(folder), LanguageModelConfig, pick_device(device)))

    def score(self, lines: Sequence[str]) -> list[float]:
        """The natural log-probability of each line on its own, with its end mark."""
        return [sum(score for _, score in tokens) for tokens in self.score_tokens(lines)]

    def score_tokens(self, lines: Sequence[str]) -> list[list[tuple[str, float]]]:
        if isinstance(lines, str):
            raise NmtflowError("give a list of lines, not one string")
        tokenizer = self.vocabulary.target
        encoded, scores = [tokenizer.encode(tidy(line)) for line in lines], dict[int, list[float]]()
        check_lengths(sequences := Sequences.of(encoded))
        for numbers, rows in scored_batches(self.model, None, sequences):
            scores.update(zip(numbers.tolist(), rows.tolist(), strict=True))
        return [
            list(zip([*(tokenizer.pieces[token] for token in ids), "</s>"], scores[number], strict=False))
            for number, ids in enumerate(encoded)
        ]

    def sample(self, prompt: str = "", count: int = 1, max_tokens: int = 200, **options: Any) -> list[str]:
        """Sentences that go on from `prompt`, whose earlier lines are context. `options` are `SearchSettings`."""
        tokenizer = self.vocabulary.target
        settings = parse(SearchSettings, options | {"sample": True, "n_best": count}, "sampling")
        lines = [tokenizer.encode(tidy(line)) for line in prompt.split("\n")]
        *context, first = [token for line in lines for token in (self.model.special.end, *line)]
        with torch.inference_mode():
            state = self.model.start(np.array([context], np.int64))
        sampling = Sampling(settings, [np.random.default_rng(settings.seed)])
        constraints = Constraints(self.model, np.array([max_tokens]), tokenizer.banned)
        finished = Finished(1, self.model.special.end, settings)
        [found] = search(self.model, state, first, sampling, constraints, finished)
        start, known = tidy(prompt.rpartition("\n")[2]), len(tokenizer.decode(lines[-1]))  # keeps unknown words
        return [tidy(start + tokenizer.decode(lines[-1] + hypothesis.ids)[known:]) for hypothesis in found]
