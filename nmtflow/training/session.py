"""One sitting of a training run: it takes the run's lock, resumes, and notes when the run is finished."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from nmtflow.errors import NmtflowError
from nmtflow.training.checkpoints import Checkpoints
from nmtflow.training.loop import Job, Listener, Trained, train
from nmtflow.training.settings import LoopSettings


@contextmanager
def training_session(
    folder: Path, job: Job, settings: LoopSettings, listeners: Sequence[Listener] = (), attempt: str | None = None
) -> Iterator[Trained]:
    """Trains, then yields for the model to be written. Only after that does the run count as finished."""
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "lock"):  # waits for an orphaned trainer to save and go
        checkpoints = Checkpoints(folder, settings, attempt)
        checkpoints.begin()
        with _memory_in_plain_words():
            trained = train(job, settings, checkpoints, listeners)
        yield trained
        checkpoints.finish()


@contextmanager
def _memory_in_plain_words() -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and "DefaultCPUAllocator" not in str(error):
            raise
        raise NmtflowError("memory ran out: lower batch_tokens, or choose a smaller model") from None
