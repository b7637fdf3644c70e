"""1,000 lines at beam 5, as whole commands, on models of one size that are trained just enough to end sentences."""

import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import sacrebleu

from benchmarks.decoding import exported
from benchmarks.eole_peer import Eole
from benchmarks.measure import WORK, measure, spread
from benchmarks.projects import SAME_AS_EOLE, SAME_RNN, multi30k_text, new_project
from nmtflow import Translator
from nmtflow.corpus.lines import read_lines
from nmtflow.files import write_lines
from nmtflow.parallel import cores

EOLE_STEPS = {"transformer": 3000, "rnn": 600}


def run(data: Path | None, runs: int) -> Iterator[tuple[str, Any]]:
    text = multi30k_text()
    source, references = text / "test.en", [read_lines(text / "test.fr")]
    write_lines(one_line := WORK / "one.en", read_lines(source)[:1])

    def timed(command: list[Any], stdin: Path = source) -> dict[str, Any]:
        results = [measure(command, WORK, stdin) for _ in range(runs)]
        output = results[-1].log.splitlines()
        quality = {"bleu": round(sacrebleu.corpus_bleu(output, references).score, 2)} if stdin == source else {}
        return {"seconds": spread(result.seconds for result in results), "peak_mb": results[-1].peak_mb} | quality

    for architecture, settings in (("transformer", {}), ("rnn", SAME_RNN)):
        model = WORK / f"projects/translate-{architecture}/models/translator"
        if not model.exists():
            recipe = (
                SAME_AS_EOLE
                | settings
                | {"train.optimizer": "muon", "train.learning_rate": 0.006, "train.max_steps": 500}
            )
            new_project(f"translate-{architecture}", ["--preset=multi30k"], recipe, ["train"])
        peer, steps = Eole(text, WORK / "eole", architecture), EOLE_STEPS[architecture]
        if not (peer.work / architecture / f"step_{steps}").exists():
            peer.train(steps)
        for precision in ("fp32", "bf16"):
            results = [peer.translate(steps, precision=precision) for _ in range(runs)]
            yield (
                f"{architecture}, eole {precision}",
                {
                    "seconds": spread(r.seconds for r in results),
                    "peak_mb": results[-1].peak_mb,
                    "bleu": round(peer.bleu(), 2),
                },
            )
        command = ["nmtflow", "translate", "--model", model]
        yield f"{architecture}, nmtflow", timed(command)
        yield f"{architecture}, nmtflow without a margin", timed([*command, "--margin=0"])
        yield f"{architecture}, one sentence from a cold start", timed(command, one_line)
        translator, start = Translator.load(model), time.perf_counter()
        for line in read_lines(source)[:50]:
            translator.translate([line])
        yield f"{architecture}, one sentence once loaded, ms", round((time.perf_counter() - start) * 20, 1)

    translator = Translator.load(WORK / "projects/translate-transformer/models/translator")
    peer = replace(exported(translator, WORK / "ctranslate2"), workers=cores())
    for batch_size in (16, 32, 64):
        yield f"ctranslate2 int8, batch {batch_size}", timed(replace(peer, batch_size=batch_size).command())
