"""Work spread over the cores, with results in order, and processes that do not outlive their owner."""

import os
import pickle
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from itertools import chain, islice
from multiprocessing import get_context
from typing import Any

import psutil

_work: Callable[[Any], Any]


def cores() -> int:
    available = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return int(os.environ.get("NMTFLOW_CORES") or available)


def ordered_map[T, R](
    work: Callable[[T], R], jobs: Iterable[T], *, in_threads: bool = False, pool_from: int = 8
) -> Iterator[R]:
    """Like `map`, on all cores, reading only a few jobs ahead. Threads suit work that releases the GIL.

    Fewer jobs than `pool_from` are not worth starting a pool for.
    """
    jobs = iter(jobs)
    first = list(islice(jobs, pool_from))
    if len(first) < pool_from or cores() == 1:
        yield from map(work, chain(first, jobs))
        return
    pool: Executor
    if in_threads:
        pool = ThreadPoolExecutor(cores())
    else:
        pool, work = create_process_pool(work, cores()), run_in_worker
    with pool:
        pending: deque[Future[R]] = deque()
        for job in chain(first, jobs):
            pending.append(pool.submit(work, job))
            if len(pending) > 2 * cores():
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def create_process_pool(work: Callable[[Any], Any], worker_count: int) -> ProcessPoolExecutor:
    """Returns a pool in which `run_in_worker` calls `work`. The workers end with this process."""
    # As bytes, since this process would otherwise wait for each worker in turn to import the modules of `work`.
    return ProcessPoolExecutor(
        worker_count, get_context("spawn"), _initialize_worker, (pickle.dumps(work), os.getpid())
    )


def end_with(owners: Iterable[psutil.Process]) -> None:
    """Send this process SIGTERM as soon as any of its owners has gone."""

    def alive(owner: psutil.Process) -> bool:
        try:
            return bool(owner.is_running() and owner.status() != psutil.STATUS_ZOMBIE)
        except psutil.NoSuchProcess:
            return False

    def watch(watched: list[psutil.Process]) -> None:
        while all(map(alive, watched)):
            time.sleep(0.5)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=watch, args=(list(owners),), daemon=True).start()


def _initialize_worker(pickled_work: bytes, owner: int) -> None:
    global _work
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the owner handles Ctrl-C
    end_with([psutil.Process(owner)])
    _work = pickle.loads(pickled_work)


def run_in_worker(job: Any) -> Any:
    return _work(job)


def is_alive(pid: int, started: float) -> bool:
    """Its start tells a process from a later one with the same number."""
    try:
        process = psutil.Process(pid)
        return abs(process.create_time() - started) < 2 and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
