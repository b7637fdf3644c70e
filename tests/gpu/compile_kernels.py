"""Compiles every kernel for a compute capability without a GPU, with the arguments that real models give it.

Prints each variant's name and bytes of shared memory.
"""

import sys

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from nmtflow import ops
from nmtflow.ops import cuda
from nmtflow.ops.dispatch import enable_triton
from nmtflow.ops.ranking import select_top_k

TYPE_NAMES = {
    torch.float32: "fp32",
    torch.float16: "fp16",
    torch.bfloat16: "bf16",
    torch.int32: "i32",
    torch.int64: "i64",
}
TARGET = GPUTarget("cuda", int(sys.argv[1]), 32)


def compile_kernel(kernel, grid, *arguments, **constants):
    options = {name: constants.pop(name) for name in ("num_warps", "num_stages") if name in constants}
    signature, attributes = dict.fromkeys(kernel.arg_names, "constexpr"), {}
    for index, (name, value) in enumerate(zip(kernel.arg_names, arguments, strict=False)):
        is_pointer = torch.is_tensor(value)
        signature[name] = f"*{TYPE_NAMES[value.dtype]}" if is_pointer else "i32" if isinstance(value, int) else "fp32"
        if is_pointer or name.endswith("stride"):  # alignment enables pipelining, which takes shared memory
            attributes[index,] = [["tt.divisibility", 16]]
    compiled = triton.compile(
        ASTSource(kernel, signature, constants, attributes), target=TARGET, options=options | {"enable_fp_fusion": True}
    )
    print(kernel.__name__, compiled.metadata.shared, constants)


def run_attention(size, head_count, dtype):
    packing = ops.Packing(torch.ones(4, 16, dtype=torch.int64), 64)
    projected = torch.empty(64, 3 * size, dtype=dtype, requires_grad=True)
    ops.dot_attention(projected, projected, size, head_count, ops.SentenceView(packing, packing)).sum().backward()


def run_other_operations(size, head_count, vocab_size, dtype):
    def allocate(*shape, dtype=dtype):
        return torch.empty(shape, dtype=dtype, requires_grad=dtype.is_floating_point)

    packing = ops.Packing(torch.ones(4, 16, dtype=torch.int64), 64)
    rows, memory, vector = allocate(64, size), allocate(64, 2 * size), allocate(size, dtype=torch.float32)
    outputs = [
        ops.add_norm(rows, None, vector, 0.1)[1],
        ops.feed_forward(rows, allocate(4 * size, size), allocate(size, 4 * size), 0.1),
        ops.rotate(allocate(64, 3 * size), head_count, ops.SentenceView(packing, packing)),
        ops.looped_additive_attention(memory, vector, packing)(rows[:4]),
        ops.output_loss(rows, allocate(vocab_size, size), packing.ids, 0.1)[0],
    ]
    sum(output.sum() for output in outputs).backward()
    past = ops.BeamPastView(allocate(64, 128, dtype=torch.int32), packing.ids)
    for view in (past, ops.BeamSourceView(packing.ranges, packing.ranges, 16)):
        ops.dot_attention(rows, memory, size, head_count, view)
    select_top_k(allocate(64, vocab_size), allocate(vocab_size), 5, vocab_size)


cuda.launch = compile_kernel
with torch.device("meta"), enable_triton():
    run_other_operations(512, 8, 40_000, torch.bfloat16)
    ops.feed_forward(*(torch.empty(512, 512) for _ in range(3)), 0.1)
    # The base model's heads, and the widest for each size of tile.
    for head_size, dtype in ((64, torch.bfloat16), (128, torch.float16), (256, torch.bfloat16), (128, torch.float32)):
        run_attention(4 * head_size, 4, dtype)
