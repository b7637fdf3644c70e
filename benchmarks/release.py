"""Training and translating beside another release of nmtflow, in turn.

Both train on one project's encoded pairs, and translate with its model. The other release must be able to read them.
"""

import argparse
import json
import statistics
import subprocess
import sys
from pathlib import Path

SHAPES = [{}, {"architecture": "rnn"}, {"architecture": "tutorial", "cell": "gru", "layers": 2}]

# It uses only what 0.2.0 has too.
WORKER = """
import inspect, json, sys, tempfile, time
from pathlib import Path
from nmtflow import Translator
from nmtflow.batching.buckets import make_buckets
from nmtflow.batching.settings import BucketSettings
from nmtflow.corpus.lines import read_lines
from nmtflow.models.settings import ModelSettings
from nmtflow.training.checkpoints import Checkpoints
from nmtflow.training.loop import train
from nmtflow.training.settings import TrainSettings
from nmtflow.training.translation import TranslationData, translation_job

project, shapes, steps = Path(sys.argv[1]), json.loads(sys.argv[2]), int(sys.argv[3])
translator = Translator.load(project / "models/translator", "cpu")
languages = translator.config.languages
sides = [read_lines(project / f"data/clean/train.{code}")[:3000] for code in languages]
ids = translator.vocabulary.encode(*sides)
buckets = make_buckets(*ids, BucketSettings())
data = TranslationData(languages, translator.vocabulary, ids, buckets, (sides[0][:2], sides[1][:2]))
speeds = {}
for shape in shapes:
    settings = TrainSettings(max_steps=steps, log_every=steps // 2, device="cpu")
    _, job = translation_job(data, ModelSettings(**shape), settings)
    with tempfile.TemporaryDirectory() as folder:
        checkpoints = Checkpoints(Path(folder), settings)
        checkpoints.begin()
        history = train(job, settings, checkpoints).progress.history
    speeds[f"Training {shape.get('architecture', 'transformer')}, tokens"] = history[-1]["tokens_per_second"]

lines = read_lines(project / f"data/clean/dev.{languages[0]}")[: 12 * steps]
has_int8 = "precision" in inspect.signature(Translator.load).parameters
exact = Translator.load(project / "models/translator", "cpu", "fp32", raw=True) if has_int8 else translator
for label, own in (("by default", translator), ("in fp32, raw", exact)):
    own.translate(lines[:70])
    start = time.perf_counter()
    text = own.translate(lines)
    speeds[f"Translating {label}, lines"] = len(lines) / (time.perf_counter() - start)
print(json.dumps({"speeds": speeds, "text": text, "scores": exact.score(lines, text)}))
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", type=Path, help="the interpreter that has the other release")
    parser.add_argument("project", type=Path, help="a project that the other release has trained")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--steps", type=int, default=16)
    options = parser.parse_args()
    arguments = [options.project.resolve(), json.dumps(SHAPES), str(options.steps)]
    theirs, ours = [], []
    for _ in range(options.runs):
        for python, results in ((options.python, theirs), (sys.executable, ours)):
            output = subprocess.check_output([python, "-P", "-c", WORKER, *arguments])  # -P: not this checkout's code
            results.append(json.loads(output))
    print("| A second | The other release | This one | Ratio |\n|---|---|---|---|")
    for label in ours[0]["speeds"]:
        speeds = [sorted(result["speeds"][label] for result in results) for results in (theirs, ours)]
        cells = [f"{statistics.median(own):,.0f} ({own[0]:,.0f}–{own[-1]:,.0f})" for own in speeds]
        print(f"| {label} | {' | '.join(cells)} | {statistics.median(speeds[1]) / statistics.median(speeds[0]):.2f} |")
    same = [number for number, line in enumerate(ours[0]["text"]) if line == theirs[0]["text"][number]]
    difference = max(abs(ours[0]["scores"][number] - theirs[0]["scores"][number]) for number in same)
    print(f"In fp32, {len(same)} of {len(ours[0]['text'])} lines are equal; scores differ by at most {difference:.1g}")


if __name__ == "__main__":
    main()
