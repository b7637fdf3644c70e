"""Joins concurrent requests into batches, in which each request takes its turn."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import torch

from nmtflow import Translator
from nmtflow.errors import TransientError

MAX_WAITING_REQUESTS = 512
MAX_WAITING_CHARACTERS = 2_000_000
WORKERS = 2  # batches at a time: while one waits for its longest sentence, the other keeps the cores busy
BATCH_SECONDS = 0.25  # how long a batch should take: about what a long request makes a short one wait
_REQUESTS_IN_A_BATCH = 128
_FIRST_BATCH_CHARACTERS = 1000

Ranked = list[str]  # the translations of one passage, best first


class QueueFull(TransientError):
    pass


@dataclass(eq=False)
class _Job:
    """A request's passages. It keeps its translator, so that no answer is the work of two models."""

    translator: Translator
    n_best: int
    passages: list[str]
    outcome: asyncio.Future[list[Ranked]]
    taken: int = 0  # how many passages have gone into batches
    translated: dict[int, Ranked] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.characters = sum(map(len, self.passages))

    @property
    def is_waiting(self) -> bool:
        return self.taken < len(self.passages) and not self.outcome.done()

    def can_join(self, other: _Job) -> bool:
        return self.translator is other.translator and self.n_best == other.n_best

    def translate(self, passages: list[str]) -> list[Ranked]:
        if self.n_best == 1:  # which is quicker, since it needs no exact scores
            return [[text] for text in self.translator.translate(passages, separate=True)]
        found = self.translator.alternatives(passages, separate=True, n_best=self.n_best)
        return [[translation.text for translation in ranked] for ranked in found]

    def receive(self, number: int, ranked: Ranked) -> None:
        self.translated[number] = ranked
        if len(self.translated) == len(self.passages) and not self.outcome.done():
            self.outcome.set_result([self.translated[place] for place in range(len(self.passages))])


_Batch = list[tuple[_Job, int]]  # with the number of one of its passages


class Batcher:
    """All of its state belongs to the event loop. Only the translating is done on other threads."""

    def __init__(self) -> None:
        self._jobs: list[_Job] = []  # those served longest ago come first
        self._arrival = asyncio.Event()
        cores_each = max(1, torch.get_num_threads() // WORKERS)
        self._threads = ThreadPoolExecutor(WORKERS, "translator", _use_cores, (cores_each,))
        self._characters_per_batch: dict[tuple[tuple[str, str], int], float] = {}

    @property
    def waiting_requests(self) -> int:
        return len(self._jobs)

    async def translate(self, translator: Translator, passages: list[str], n_best: int = 1) -> list[Ranked]:
        """Cancelling this call drops the passages that are not yet in a batch."""
        if not passages:
            return []
        job = _Job(translator, n_best, passages, asyncio.get_running_loop().create_future())
        self._check_room(job.characters)
        self._jobs.append(job)
        self._arrival.set()
        try:
            return await job.outcome
        finally:
            self._jobs.remove(job)

    async def run(self) -> None:
        with self._threads:
            await asyncio.gather(*(self._work() for _ in range(WORKERS)))

    async def _work(self) -> None:
        while True:
            if batch := self._next_batch():
                await self._complete(batch)
            else:
                self._arrival.clear()
                await self._arrival.wait()

    def _check_room(self, characters: int) -> None:
        # A short request is let in whatever long ones wait, since it does not queue behind them.
        is_long = characters > _FIRST_BATCH_CHARACTERS
        too_much_text = is_long and characters + sum(job.characters for job in self._jobs) > MAX_WAITING_CHARACTERS
        if too_much_text or len(self._jobs) >= MAX_WAITING_REQUESTS:
            raise QueueFull("the server's queue is full: try again shortly")

    def _next_batch(self) -> _Batch:
        """A passage from each request that can join the first, then round again while there is time."""
        waiting = [job for job in self._jobs if job.is_waiting]
        if not waiting:
            return []
        members = [job for job in waiting if job.can_join(waiting[0])][:_REQUESTS_IN_A_BATCH]
        self._jobs = [job for job in self._jobs if job not in members] + members
        room = self._characters_per_batch.get(_kind_of_work(members[0]), _FIRST_BATCH_CHARACTERS)
        batch = []
        while members:
            for job in members:
                batch.append((job, job.taken))
                room -= len(job.passages[job.taken])
                job.taken += 1
            members = [job for job in members if job.is_waiting and room > 0]
        return batch

    async def _complete(self, batch: _Batch) -> None:
        jobs = list(dict.fromkeys(job for job, _ in batch))
        try:
            translations = await self._translate_timed(jobs[0], [job.passages[number] for job, number in batch])
        except Exception as fault:
            if len(jobs) > 1:  # alone, only the request that caused it fails
                for job in jobs:
                    await self._complete([entry for entry in batch if entry[0] is job])
            elif not jobs[0].outcome.done():
                jobs[0].outcome.set_exception(fault)
            return
        for (job, number), ranked in zip(batch, translations, strict=True):
            job.receive(number, ranked)

    async def _translate_timed(self, job: _Job, passages: list[str]) -> list[Ranked]:
        """Translate as `job` asks, and learn from the time that it takes how large the next batch may be."""
        start = time.perf_counter()
        translations = await asyncio.get_running_loop().run_in_executor(self._threads, job.translate, passages)
        characters = sum(map(len, passages))
        in_time = characters * BATCH_SECONDS / (time.perf_counter() - start)
        # Text that is only copied is very quick, and must not let the next batch grow without bound.
        self._characters_per_batch[_kind_of_work(job)] = max(_FIRST_BATCH_CHARACTERS, min(in_time, 2 * characters))
        return translations


def _kind_of_work(job: _Job) -> tuple[tuple[str, str], int]:
    return job.translator.config.languages, job.n_best


def _use_cores(count: int) -> None:
    torch.get_num_threads()  # a thread's first call takes up the process's count, which would undo the next line
    torch.set_num_threads(count)
