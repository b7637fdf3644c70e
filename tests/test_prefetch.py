"""Batches from worker processes, and checkpoints from another thread."""

import itertools
import pickle
import subprocess
import sys
import threading
from contextlib import closing

import numpy as np
import psutil
import pytest
import torch

from nmtflow import NmtflowError
from nmtflow.batching.batches import BucketBatches, InterleavedBatches
from nmtflow.batching.buckets import Buckets
from nmtflow.batching.prefetch import BatchPrefetcher
from nmtflow.batching.sequences import Sequences
from nmtflow.training.checkpoints import Checkpoints, CheckpointWriter, Progress
from nmtflow.training.marking import MarkedBatches
from nmtflow.training.settings import LoopSettings, TrainSettings
from nmtflow.training.variation import VariedBatches
from tests.helpers import CHECKOUT, copying_data, pairs_of, wait_for
from tests.test_keeping import data_with_marks

PREFETCHING_SCRIPT = """
import itertools, time
from nmtflow.batching.prefetch import BatchPrefetcher
prefetcher = BatchPrefetcher(abs, itertools.count(), 2)
print(next(prefetcher), flush=True)
time.sleep(600)
"""


def list_ids(prefetcher, count):
    return [(batch.source.tolist(), batch.target.tolist()) for batch in (next(prefetcher) for _ in range(count))]


@pytest.mark.slow
def test_augmented_batches_are_the_same_with_any_number_of_workers(tmp_path):
    data = data_with_marks(tmp_path, pairs_of("train")[:1500])
    plain = BucketBatches(*data.train, data.buckets, 3000, None, 1)
    settings = TrainSettings(phrase_share=0.3, swap_share=0.2, name_share=0.05, split_share=0.1)
    varied = VariedBatches(plain, data.vocabulary, data.lexicon, settings)
    build_batch, results = InterleavedBatches(MarkedBatches(varied, data.vocabulary, data.lexicon, 1), plain, 0.3), []
    for worker_count in (0, 1, 3):
        with closing(BatchPrefetcher(build_batch, itertools.count(3, 2), worker_count)) as prefetcher:
            results.append(list_ids(prefetcher, 2 * len(plain)))
    assert results[0] == results[1] == results[2]
    assert results[0][1][0] == build_batch(5).source.tolist()


def test_batches_continue_after_the_workers_are_terminated():
    data, earlier_children = copying_data(), set(psutil.Process().children())
    build_batch = BucketBatches(*data.train, data.buckets, 100, None, 1)
    with closing(BatchPrefetcher(build_batch, itertools.count(), 1)) as prefetcher:
        actual = list_ids(prefetcher, 2)
        [worker] = [
            child
            for child in set(psutil.Process().children()) - earlier_children
            if "spawn_main" in str(child.cmdline())
        ]
        worker.terminate()
        wait_for(lambda: not worker.is_running())
        actual += list_ids(prefetcher, 10)
    assert actual == list_ids(BatchPrefetcher(build_batch, itertools.count(), 0), 12)


def test_killing_the_trainer_leaves_no_worker():
    with subprocess.Popen([sys.executable, "-c", PREFETCHING_SCRIPT], cwd=CHECKOUT, stdout=subprocess.PIPE) as trainer:
        assert trainer.stdout.readline() == b"0\n"
        children = psutil.Process(trainer.pid).children(recursive=True)
        trainer.kill()
    assert len(children) >= 2
    wait_for(lambda: not any(child.is_running() and child.status() != psutil.STATUS_ZOMBIE for child in children), 60)


def test_workers_map_a_stored_corpus_instead_of_copying_it(tmp_path):
    data = copying_data()
    data.buckets.save(tmp_path)
    with Sequences.writer(tmp_path / "ids") as write:
        write(data.train[0].ids.astype("<u2"))
    ids = Sequences.open(tmp_path / "ids")
    build_batch = BucketBatches(ids, ids, Buckets.load(tmp_path), 1000, None, 1)
    pickled = pickle.dumps(build_batch)
    assert len(pickled) < data.buckets.members.nbytes / 2
    assert np.array_equal(pickle.loads(pickled)(7).target, build_batch(7).target)


def test_checkpoint_holds_the_state_at_submission_while_training_continues(tmp_path, monkeypatch):
    checkpoints, may_write = Checkpoints(tmp_path, LoopSettings()), threading.Event()
    checkpoints.begin()
    monkeypatch.setattr(
        checkpoints, "save", lambda *arguments, save=checkpoints.save: may_write.wait(60) and save(*arguments)
    )
    progress, weight = Progress.create_initial(), torch.ones(3)
    with closing(CheckpointWriter(checkpoints)) as writer:
        writer.submit(progress, {"model/weight": weight}, False)
        progress.step += 1
        progress.history.append({"step": 2})
        weight += 1
        assert checkpoints.latest() is None
        may_write.set()
    saved_progress, tensors = checkpoints.latest()
    assert saved_progress == Progress.create_initial() and tensors["model/weight"].tolist() == [1, 1, 1]


def test_failed_checkpoint_write_is_raised_on_the_training_thread(tmp_path, monkeypatch):
    def fail_to_save(*arguments):
        raise NmtflowError("disk full")

    monkeypatch.setattr(Checkpoints, "save", fail_to_save)
    writer = CheckpointWriter(Checkpoints(tmp_path, LoopSettings()))
    writer.submit(Progress.create_initial(), {}, False)
    with pytest.raises(NmtflowError, match="disk full"):
        writer.close()
