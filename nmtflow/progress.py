"""Progress: a bar with the time left on a terminal, and a plain line now and then in a log."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

LOG_SECONDS = 10
log = logging.getLogger(__name__)


@contextmanager
def progress(label: str) -> Iterator[Callable[[float | None, str], None]]:
    """Yields a function of the share done, if known, and a note."""
    if sys.stderr.isatty():
        from rich import progress as bars
        from rich.console import Console

        text = bars.TextColumn("{task.fields[note]}", markup=False)
        columns = bars.TextColumn(label, markup=False), bars.BarColumn(20), bars.TimeRemainingColumn(), text
        with bars.Progress(
            *columns, console=Console(stderr=True), refresh_per_second=2, speed_estimate_period=300
        ) as bar:
            task = bar.add_task(label, total=None, note="")
            yield lambda done, note: bar.update(task, total=None if done is None else 1, completed=done, note=note)
        return
    logged = time.monotonic()
    first: tuple[float, float] | None = None

    def show(done: float | None, note: str) -> None:
        nonlocal logged, first
        now, left = time.monotonic(), ""
        first = first or (now, done or 0)
        if now - logged >= LOG_SECONDS:
            if done and done > first[1]:
                left = (
                    f" ({done:.0%}, {timedelta(seconds=round((1 - done) * (now - first[0]) / (done - first[1])))} left)"
                )
            log.info("%s: %s%s", label, note, left)
            logged = now

    yield show
