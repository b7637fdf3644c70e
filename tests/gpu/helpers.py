import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from nmtflow.batching.batches import batch_of
from nmtflow.batching.sequences import Sequences
from nmtflow.hardware import pick_device

CPU = torch.device("cpu")
DEVICE = pick_device("auto")


def make_batches(count, sentence_count=5):
    """Batches of one padded shape, with other ids and lengths in each."""
    generator = np.random.default_rng(0)
    for _ in range(count):
        lengths = [[7, *generator.integers(1, 8, sentence_count - 1)] for _ in range(2)]
        sides = [Sequences.of([generator.integers(4, 37, length) for length in side]) for side in lengths]
        yield batch_of(*sides, np.arange(sentence_count))


def assert_close(actual, expected, tolerance):
    for index, (one, other) in enumerate(zip(actual, expected, strict=True)):
        one, other = one.detach().cpu().double(), other.detach().cpu().double()
        assert (one - other).norm() <= tolerance * other.norm() + 1e-12, f"tensor {index}"


def list_tensors(*values):
    return [value for value in tree_leaves(values) if torch.is_tensor(value)]


class _Capture(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.launches, self.overwritten = [], []

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        options = options or {}
        assert operation is not torch.ops.aten._local_scalar_dense.default, "a CUDA graph cannot read from the device"
        schema = operation._schema.arguments
        values = dict(zip((argument.name for argument in schema), arguments, strict=False)) | options
        is_written = [argument.name for argument in schema if argument.alias_info and argument.alias_info.is_write]
        written = list_tensors([values.get(name) for name in is_written])
        self.overwritten += [(tensor, tensor.clone()) for tensor in written]
        result = operation(*arguments, **options)

        def launch():
            repeated = operation(*arguments, **options)
            for output, value in zip(list_tensors(result), list_tensors(repeated), strict=True):
                if not written and (output.is_sparse or output.data_ptr() != value.data_ptr()):
                    output.copy_(value)

        if not operation.is_view and torch.Tag.inplace_view not in operation.tags:
            self.launches.append(launch)
        return result


class SimulatedGraphPool:
    """As in a CUDA graph, a capture has no effect, and a replay repeats its kernels on the same memory and scalars."""

    def warm_up(self, function):
        function()

    def capture(self, function):
        from nmtflow.ops import cuda

        def record_kernel(*arguments, launch=cuda.launch, **constants):
            with torch.utils._python_dispatch._disable_current_modes():
                launch(*arguments, **constants)
            capture.launches.append(lambda: launch(*arguments, **constants))

        with pytest.MonkeyPatch.context() as patch, torch.random.fork_rng([]), _Capture() as capture:
            patch.setattr(cuda, "launch", record_kernel)
            function()
        with torch.no_grad():
            for tensor, value in reversed(capture.overwritten):
                tensor.copy_(value)

        @torch.no_grad()
        def replay():
            for launch in capture.launches:
                launch()

        return replay


class LaunchCounter(TorchDispatchMode):
    """Counts the operators that would launch a kernel, and refuses tensors of two devices, as CUDA does."""

    def __init__(self):
        super().__init__()
        self.count = 0

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        devices = {tensor.device for tensor in list_tensors(arguments, options) if tensor.ndim}
        assert operation is torch.ops.aten.copy_.default or len(devices) <= 1, operation
        name = operation.overloadpacket.__name__
        is_free = operation.is_view or "empty" in name or name == "_unsafe_view" or operation.namespace == "profiler"
        self.count += not is_free
        return operation(*arguments, **(options or {}))


def plant_fault(monkeypatch, kernel_name, argument_name, corrupt):
    """Makes a Triton kernel compute wrongly: `corrupt` changes one of its arguments in place after each launch."""
    from nmtflow.ops import cuda

    def launch_with_fault(kernel, grid, *arguments, launch=cuda.launch, **constants):
        launch(kernel, grid, *arguments, **constants)
        if kernel.__name__ == kernel_name:
            corrupt(arguments[kernel.arg_names.index(argument_name)].data)

    monkeypatch.setattr(cuda, "launch", launch_with_fault)
