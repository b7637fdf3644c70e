"""The `train` stage, against plain eager PyTorch on the same batches."""

import shutil
import statistics
from collections.abc import Iterator
from pathlib import Path

import torch

from benchmarks.gpu.baseline import create_plain_step
from benchmarks.gpu.projects import Row, Workload, configure_project, prepare_data, run_stage
from benchmarks.gpu.timing import DEVICE, print_profile, time_calls
from benchmarks.measure import WORK
from nmtflow.batching.buckets import Buckets
from nmtflow.batching.sequences import Sequences
from nmtflow.files import read_json
from nmtflow.layout import TRANSLATOR
from nmtflow.models.layers import is_hidden_matrix
from nmtflow.models.store import load_lexicon
from nmtflow.ops.dispatch import supports_triton
from nmtflow.project.params import Params, preset_values
from nmtflow.settings import parse
from nmtflow.training.loop import Job
from nmtflow.training.processes import ProcessGroup
from nmtflow.training.trainer import Trainer
from nmtflow.training.translation import TranslationData, translation_job
from nmtflow.vocab.tokenizers import Vocabulary

BASE_MODEL = WORK / "gpu-base-model"
BASELINE_BATCHES = 40
_TUTORIAL = preset_values("tutorial")
SETTINGS = {
    "transformer": {"train": {"max_steps": 1000, "warmup_steps": 100}},
    "rnn": {"model": {"architecture": "rnn", "layers": 3, "size": 1024}, "train": {"max_steps": 500}},
    # Both sides compute the full softmax, with the other architectures' vocabulary and buckets.
    "tutorial": {
        "model": _TUTORIAL["model"],
        "train": _TUTORIAL["train"] | {"max_steps": 1500, "softmax_samples": None, "validate_every": 2000},
    },
}


def measure_training(architecture: str, workload: Workload) -> Iterator[Row]:
    values = workload.get_wmt_settings(SETTINGS[architecture])
    project = configure_project("wmt", values)
    prepare_data(project)
    stage_seconds = run_stage(project, "train").seconds
    report, history = (read_json(project / f"reports/{name}.json") for name in ("train", "history"))
    if architecture == "transformer":
        shutil.rmtree(BASE_MODEL, ignore_errors=True)
        shutil.copytree(project / TRANSLATOR, BASE_MODEL)

    params = parse(Params, values)
    job, vocab_size = load_job(project, params)
    batches = [job.batch(index) for index in range(2 if workload.is_tiny else BASELINE_BATCHES)]
    plain_step = create_plain_step(params.model, vocab_size, params.train.optimizer, DEVICE)
    plain_seconds = min(time_calls(plain_step, batches) for _ in range(2))  # the first pass warms up
    plain_speed = sum(batch.size for batch in batches) / plain_seconds
    del plain_step

    speed, model = report["target_tokens_per_second"], job.build()
    steady_speed = statistics.median(row["tokens_per_second"] for row in history)
    # Six operations for each weight and each token that it is applied to.
    source_ratio = sum((batch.source != 0).sum() for batch in batches) / sum(batch.size for batch in batches)
    token_flops = 6 * model.output_weight.numel()
    for name, weight in model.named_parameters():
        is_source_side = name.startswith(("encoder", "key")) or name.endswith("key_value")
        token_flops += 6 * weight.numel() * is_hidden_matrix(name, weight) * (source_ratio if is_source_side else 1)
    peak_flops = _measure_peak_flops(64 if workload.is_tiny else 8192)
    metrics = {
        "tokens_per_second": speed,
        "plain_PyTorch": round(plain_speed),
        "ratio": round(speed / plain_speed, 2),
        "median_tokens_per_second": round(steady_speed),
        "startup_and_saving_seconds": round(stage_seconds - report["seconds"], 1),
        "share_of_peak": round(steady_speed * token_flops / peak_flops, 2),
        "peak_TFLOP/s": round(peak_flops / 1e12),
        "dev_perplexity": round(history[-1]["dev_perplexity"], 1),
    }
    for preset in ("wmt15", "wmt14") if architecture == "transformer" else ():
        step_seconds = report["target_tokens"] / report["steps"] / steady_speed
        metrics[f"estimated_{preset}_hours"] = round(
            preset_values(preset)["train"]["max_steps"] * step_seconds / 3600, 2
        )
    yield f"{architecture}, {torch.cuda.get_device_name() if DEVICE.type == 'cuda' else 'CPU'}", metrics

    trainer = Trainer(model, job.loss, params.train, DEVICE, ProcessGroup())
    trainer.set_fast_paths(supports_triton(DEVICE), DEVICE.type == "cuda")

    def train_step(batch):
        trainer.train_step([batch], batch.size, 1e-4, 0)

    time_calls(train_step, batches[:8])
    print_profile(f"{architecture} step", train_step, batches[:8])


def load_job(project: Path, params: Params) -> tuple[Job, int]:
    data = project / "data"
    vocabulary, sides = (
        Vocabulary.load(data / "vocab"),
        [Sequences.open(data / "ids" / side) for side in ("source", "target")],
    )
    inputs = vocabulary, tuple(sides), Buckets.load(data / "buckets"), ([], []), load_lexicon(data / "ids")
    _, job = translation_job(TranslationData(params.corpus.languages, *inputs), params.model, params.train)
    return job, len(vocabulary.target)


def _measure_peak_flops(side: int) -> float:
    matrix = torch.randn(side, side, dtype=torch.bfloat16, device=DEVICE)
    return 20 * side**3 / min(time_calls(matrix.matmul, [matrix] * 10) for _ in range(2))
