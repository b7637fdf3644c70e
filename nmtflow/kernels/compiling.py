"""How kernels are compiled, kept on disk, and loaded."""

import hashlib
import inspect
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.runtime import rtsys

# OpenMP first, because it shares PyTorch's threads.
numba.config.THREADING_LAYER_PRIORITY = ["omp", "tbb", "workqueue"]  # type: ignore[attr-defined]


@cache
def _sources(path: Path) -> str:
    """The text of a file of kernels, and of all those that it imports."""
    text = path.read_text(encoding="utf-8")
    imported = re.findall(r"^from nmtflow\.kernels\.(\w+) import", text, re.MULTILINE)
    return text + "".join(_sources(Path(__file__).with_name(f"{name}.py")) for name in imported)


class _KernelCache(FunctionCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        """numba's own cache watches only the kernel's file, not the code that is compiled into it from others."""
        super().__init__(function)
        stamp = hashlib.sha256(_sources(Path(inspect.getfile(function))).encode()).hexdigest()
        self._cache_file = IndexDataCacheFile(self.cache_path, self._impl.filename_base, stamp)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """numba's own imports its whole compiler first, which takes a third of a second."""
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)


def _cached(**options: bool) -> Any:
    def kernel_of(function: Callable[..., Any]) -> Any:
        kernel = numba.njit(error_model="numpy", **options)(function)  # type: ignore[call-overload]
        kernel._cache = _KernelCache(function)
        return kernel

    return kernel_of


serial = _cached(nogil=True)
parallel = _cached(parallel=True)
_INNER: dict[str, Any] = {"error_model": "numpy", "_nrt": False, "no_cpython_wrapper": True}
inner: Any = numba.njit(**_INNER)  # called only by kernels
inlined: Any = numba.njit(forceinline=True, **_INNER)  # where a call would cost as much as the work
