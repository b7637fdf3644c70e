"""Builds batches ahead of the training step, in worker processes."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress

from nmtflow.batching.batches import Batch
from nmtflow.parallel import create_process_pool, run_in_worker

BATCHES_PER_WORKER = 4


class BatchPrefetcher:
    """Iterates over `build_batch(index)` for each of `indices`, in order, whatever `worker_count` is.

    The workers start at once. `build_batch` must be picklable, unless `worker_count` is 0.
    """

    def __init__(self, build_batch: Callable[[int], Batch], indices: Iterator[int], worker_count: int) -> None:
        self._build_batch = build_batch
        self._indices = indices
        self._pending: deque[tuple[int, Future[Batch] | None]] = deque()
        self._pool = create_process_pool(build_batch, worker_count) if worker_count else None
        for _ in range(BATCHES_PER_WORKER * worker_count):
            self._submit_next()

    def __next__(self) -> Batch:
        self._submit_next()
        index, future = self._pending.popleft()
        # A SIGTERM to the process group ends the workers, while training still has to finish its step and save.
        with suppress(BrokenProcessPool):
            if future:
                return future.result()
        return self._build_batch(index)

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown(cancel_futures=True)

    def _submit_next(self) -> None:
        index, future = next(self._indices), None
        with suppress(BrokenProcessPool):
            future = self._pool.submit(run_in_worker, index) if self._pool else None
        self._pending.append((index, future))
