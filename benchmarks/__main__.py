"""nmtflow beside its peers, in turn, on a quiet machine. Results are printed, and kept in .bench/results."""

import argparse
import json
import shutil
import subprocess
from importlib import import_module
from pathlib import Path

from benchmarks.measure import WORK, peer_program
from nmtflow.files import write_json

BENCHMARKS = (
    "throughput",
    "optimizers",
    "quality",
    "translate",
    "architectures",
    "vectors",
    "language_model",
    "probes",
    "corpus",
    "cleaning",
    "interfaces",
)
PEERS = ("eole==0.6.4", "aiohttp", "sentencepiece", "gensim==4.4.0")

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("names", nargs="*", default=["throughput", "quality"], metavar="|".join(BENCHMARKS))
parser.add_argument(
    "--data", type=Path, help="a folder that holds, anywhere in it, the corpora that docs/performance.md names"
)
parser.add_argument("--runs", type=int, default=3)
parser.add_argument("--peer-python", default="python3.13", help="for the peers: gensim has no wheel after 3.13")
options = parser.parse_args()
if not peer_program("eole").exists():
    if not shutil.which(options.peer_python):
        parser.error(f"{options.peer_python} is not installed: set PEER_PYTHON or --peer-python to Python 3.11 to 3.13")
    subprocess.run([options.peer_python, "-m", "venv", WORK / "peers"], check=True)
    for packages in (["torch==2.13.0"], PEERS):
        subprocess.run([peer_program("pip"), "install", "--quiet", *packages], check=True)
for name in options.names:
    results = {}
    for label, result in import_module(f"benchmarks.{name}").run(options.data, options.runs):
        results[label] = result
        print(name, label, json.dumps(result, ensure_ascii=False), flush=True)
        write_json(WORK / "results" / f"{name}.json", results)
