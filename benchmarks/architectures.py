"""The three architectures at a small budget, word2vec seeding, and the recurrent model beside Eole's."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.eole_peer import Eole
from benchmarks.measure import WORK
from benchmarks.projects import SAME_AS_EOLE, SAME_RNN, multi30k_text, trained

VARIANTS = {
    "transformer": {},
    "transformer, seeded": {"train.seed_embeddings": "word2vec"},
    "rnn": {"model.architecture": "rnn", "buckets.count": 4},
    "tutorial": {"model.architecture": "tutorial", "model.cell": "gru", "buckets.count": 4},
}
RNN_STEPS = 200


def run(data: Path | None, runs: int) -> Iterator[tuple[str, Any]]:
    for label, settings in VARIANTS.items():
        yield label, trained(label.replace(", ", "-"), "multi30k-quick", settings)
    peer = Eole(multi30k_text(), WORK / "eole", "rnn").train(RNN_STEPS, validate=True)
    yield "eole's rnn", {name: peer[name] for name in ("target_tokens", "dev_perplexity")}
    same_work = {
        "train.max_steps": peer["target_tokens"] // 2048,
        "train.label_smoothing": 0,
        "train.warmup_steps": 20,
    }
    for optimizer, rate in (("adamw", 0.005), ("muon", 0.006)):
        recipe = SAME_AS_EOLE | SAME_RNN | same_work | {"train.optimizer": optimizer, "train.learning_rate": rate}
        yield f"rnn of its size, {optimizer}", trained("same-rnn", "multi30k", recipe)
