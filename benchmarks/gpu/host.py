"""What a batch costs the training thread under an `auto` recipe, with and without workers. It needs no GPU."""

import itertools
import statistics
import time
from contextlib import closing
from dataclasses import replace

import torch

from benchmarks.gpu.projects import Row, Workload, configure_project, prepare_data
from benchmarks.gpu.timing import DEVICE
from benchmarks.gpu.training import SETTINGS, load_job
from nmtflow.batching.prefetch import BatchPrefetcher
from nmtflow.models.base import DeviceBatch
from nmtflow.ops import DeviceIds
from nmtflow.project.params import Params
from nmtflow.settings import parse
from nmtflow.training.graphs import round_up_shape, upload_batch

BATCH_COUNT = 40
WORKER_COUNT = 2
STEP_SECONDS = 0.1  # the thread sleeps for this long, as it waits for a GPU


def measure_host_time(workload: Workload) -> Row:
    values = workload.get_wmt_settings(SETTINGS["transformer"])
    project = configure_project("wmt", values)
    prepare_data(project)
    params = parse(Params, values)
    job, _ = load_job(project, replace(params, train=replace(params.train, name_share=0.005)))  # as the recipe sets it
    metrics = {"target_tokens": job.batch(0).size}
    for worker_count in (0, WORKER_COUNT):
        milliseconds = []
        with closing(BatchPrefetcher(job.batch, itertools.count(), worker_count)) as prefetcher:
            for _ in range(BATCH_COUNT):
                start = time.perf_counter()
                batch = next(prefetcher)
                sentence_count, width, *_ = round_up_shape(batch, computes_padding=False)
                side = DeviceIds(torch.empty(sentence_count, width, dtype=torch.int64, device=DEVICE), 0)
                upload_batch(batch, DeviceBatch(side, side))
                milliseconds.append(1e3 * (time.perf_counter() - start))
                time.sleep(STEP_SECONDS if worker_count else 0)
        metrics[f"ms_with_{worker_count}_workers"] = round(statistics.median(milliseconds), 2)
    return "A batch on the training thread", metrics
