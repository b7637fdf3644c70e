"""Fine-tuning t5-small on TICO-19 with default settings, beside a plain `transformers` loop in bf16.

python -m benchmarks.pretrained DATA_FOLDER
"""

import json
import random
import shutil
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.measure import WORK, find, measure
from nmtflow.corpus.lines import read_lines
from nmtflow.files import read_json

MODEL = "google-t5/t5-small"
TASK = "translate English to French: "
PEER_SECONDS = 60
PEER_PAIRS = 16


def plain_loop_speed(sources: list[str], targets: list[str]) -> float:
    """Target tokens a second, after a first step that is not timed."""
    import torch
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    network = transformers.AutoModelForSeq2SeqLM.from_pretrained(MODEL).train()
    optimizer = torch.optim.AdamW(network.parameters(), 3e-4, fused=True)
    choose = random.Random(1)

    def step() -> int:
        numbers = choose.sample(range(len(sources)), PEER_PAIRS)
        texts = [TASK + sources[number] for number in numbers]
        options = {"padding": True, "truncation": True, "max_length": 256, "return_tensors": "pt"}
        batch = tokenizer(texts, text_target=[targets[number] for number in numbers], **options)
        is_padding = batch["labels"] == tokenizer.pad_token_id
        batch["labels"][is_padding] = -100
        with torch.autocast("cpu", torch.bfloat16):
            network(**batch).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return int((~is_padding).sum())

    step()
    tokens = 0
    start = time.perf_counter()
    while time.perf_counter() - start < PEER_SECONDS:
        tokens += step()
    return tokens / (time.perf_counter() - start)


def run(data: Path | None, runs: int = 1) -> Iterator[tuple[str, Any]]:
    """Once, whatever `runs` is: it takes about ten minutes."""
    prefixes = {split: find(data, f"tico19-{split}.en").with_suffix("") for split in ("train", "dev", "test")}
    project = WORK / "projects/pretrained"
    shutil.rmtree(project, ignore_errors=True)
    project.parent.mkdir(parents=True, exist_ok=True)
    texts = [f"--{split}={prefix}" for split, prefix in prefixes.items()]
    measure(["nmtflow", "init", project, *texts, f"--set=train.start_from=hf:{MODEL}"], WORK)
    trained = measure(["dvc", "repro", "train"], project)
    scored = measure(["dvc", "repro"], project)
    report = read_json(project / "reports/train.json")
    test = read_json(project / "reports/evaluate.json")["test"]
    yield (
        "nmtflow",
        {
            "seconds_to_a_model": trained.seconds,
            "seconds_with_scoring": round(trained.seconds + scored.seconds, 2),
            "peak_mb": max(trained.peak_mb, scored.peak_mb),
            "target_tokens_per_second": report["target_tokens_per_second"],
            "bleu": test["bleu"],
            "chrf": test["chrf"],
        },
    )
    speed = plain_loop_speed(*(read_lines(prefixes["train"].with_suffix(suffix)) for suffix in (".en", ".fr")))
    ratio = report["target_tokens_per_second"] / speed
    yield "transformers", {"target_tokens_per_second": round(speed), "nmtflow_is_faster_by": round(ratio, 2)}


if __name__ == "__main__":
    for label, result in run(Path(sys.argv[1])):
        print(label, json.dumps(result), flush=True)
