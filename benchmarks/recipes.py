"""Chosen recipes beside another version's defaults, given only the files and the same time, and half of it.

python -m benchmarks.recipes OTHER_VERSIONS_BIN_FOLDER PREFIX...    # PREFIX.train.en, PREFIX.dev.fr and so on
"""

import json
import shutil
import sys
from pathlib import Path
from typing import Any

from benchmarks.measure import WORK, measure
from nmtflow.files import read_json


def trained(programs: Path, prefix: Path, *options: str) -> dict[str, Any]:
    shutil.rmtree(project := WORK / "projects/recipes", ignore_errors=True)
    WORK.mkdir(exist_ok=True)
    texts = [f"--{split}={prefix}.{split}" for split in ("train", "dev", "test")]
    own_path = ["env", f"PATH={programs}:/usr/bin:/bin"]
    measure([*own_path, "nmtflow", "init", project, *texts, *options], WORK)
    measure([*own_path, "dvc", "repro"], project)
    scores = read_json(project / "reports/evaluate.json")
    seconds = read_json(project / "reports/train.json")["seconds"]
    return {"seconds": seconds, "dev": scores["dev"]["bleu"], "test": scores["test"]["bleu"]}


if __name__ == "__main__":
    other, *prefixes = (Path(argument).absolute() for argument in sys.argv[1:])
    for prefix in prefixes:
        theirs = trained(other, prefix)
        print(prefix.name, "other", json.dumps(theirs), flush=True)
        for share in (1, 0.5):
            ours = trained(Path(sys.executable).parent, prefix, f"--minutes={share * theirs['seconds'] / 60:.2f}")
            print(prefix.name, share, json.dumps(ours), flush=True)
