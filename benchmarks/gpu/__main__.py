"""The GPU benchmarks and the CUDA tests, as a table for the docs. Needs none of DVC, Prefect and MLflow."""

import argparse
import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.gpu.projects import Row, Workload
from benchmarks.measure import WORK
from nmtflow.files import write_lines

PARTS = ("transformer", "translate", "rnn", "tutorial", "multi30k", "ptb", "host", "tests")
PART_TIMEOUT_SECONDS = 900


def run_part(name: str, workload: Workload) -> Iterator[Row]:
    if name == "tests":
        command = [sys.executable, "-m", "pytest", "-q", "tests/gpu", "-k", "not every_kernel_compiles"]
        command += ["-m", "cuda"] if workload.is_tiny else []
        output = subprocess.run(command, cwd=Path(__file__).parents[2], stdout=subprocess.PIPE, text=True).stdout
        print(output, file=sys.stderr)
        yield "CUDA tests", {"result": output.splitlines()[-1]}
    elif name == "host":
        from benchmarks.gpu.host import measure_host_time

        yield measure_host_time(workload)
    elif name == "translate":
        from benchmarks.gpu.translation import measure_translation

        yield from measure_translation(workload)
    elif name in ("multi30k", "ptb"):
        from benchmarks.gpu.quality import measure_multi30k, measure_penn_treebank

        yield measure_multi30k(workload) if name == "multi30k" else measure_penn_treebank(workload)
    else:
        from benchmarks.gpu.training import measure_training

        yield from measure_training(name, workload)


def format_part(part: str, options: list[str]) -> Iterator[str]:
    """Each part has a process of its own, so that a crash or a timeout loses only that part."""
    command = [
        "timeout",
        str(PART_TIMEOUT_SECONDS),
        sys.executable,
        "-m",
        "benchmarks.gpu",
        part,
        "--as-json",
        *options,
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        for label, metrics in map(json.loads, process.stdout):
            cells = ", ".join(f"{name.replace('_', ' ')}: {value}" for name, value in metrics.items())
            yield f"| {label} | {cells} |"
    if process.returncode:
        yield f"| {part} | failed with exit status {process.returncode} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=PARTS, metavar="|".join(PARTS))
    parser.add_argument("--data", type=Path, help="a directory with europarl-200k, newstest20* and Penn Treebank")
    parser.add_argument("--out", type=Path, default=WORK / "results/gpu.md")
    parser.add_argument("--tiny", action="store_true", help="check the benchmark itself on a CPU, with Multi30k")
    parser.add_argument("--as-json", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.as_json:
        for row in run_part(options.parts[0], Workload(options.data, options.tiny)):
            print(json.dumps(row), flush=True)
        return
    if unknown_parts := set(options.parts) - set(PARTS):
        parser.error(f"unknown part {unknown_parts.pop()}; expected one of {', '.join(PARTS)}")
    part_options = [*(["--tiny"] if options.tiny else []), *([f"--data={options.data}"] if options.data else [])]
    table = ["| Measure | Result |", "|---|---|"]
    for part in options.parts:
        for row in format_part(part, part_options):
            print(row, flush=True)
            table.append(row)
            write_lines(options.out, table)
    sys.exit(any("failed" in row for row in table))


if __name__ == "__main__":
    main()
