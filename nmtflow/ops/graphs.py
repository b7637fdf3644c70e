"""CUDA graph capture. A replay costs one launch from Python, whatever the number of kernels in the graph."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

Replay = Callable[[], None]


class GraphPool:
    """Captures graphs that share their temporary memory: a graph's results last only until another is replayed."""

    def __init__(self) -> None:
        self._stream = torch.cuda.Stream()
        self._handle = torch.cuda.graph_pool_handle()

    def warm_up(self, function: Callable[[], object]) -> None:
        """Runs `function` on the capture stream, so that libraries create their handles outside a capture."""
        with self._use_stream():
            function()

    def capture(self, function: Callable[[], object]) -> Replay:
        """Records the kernels of `function` without running them."""
        graph = torch.cuda.CUDAGraph()
        # `torch.cuda.graph` would also wait for the device and empty the allocator's cache.
        with self._use_stream():
            graph.capture_begin(self._handle, capture_error_mode="relaxed")
            try:
                function()
            finally:
                graph.capture_end()
        return graph.replay

    @contextmanager
    def _use_stream(self) -> Iterator[None]:
        caller_stream = torch.cuda.current_stream()
        self._stream.wait_stream(caller_stream)
        try:
            with torch.cuda.stream(self._stream):
                yield
        finally:
            caller_stream.wait_stream(self._stream)
