"""Each Triton kernel against float64, on seeded random shapes."""

import os
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn import functional

from nmtflow import ops
from nmtflow.ops.dispatch import enable_triton
from nmtflow.ops.ranking import select_top_k
from nmtflow.tokens import PAD
from tests.gpu.helpers import CPU, DEVICE, assert_close, plant_fault
from tests.helpers import CHECKOUT, run

# The interpreter computes with NumPy, which has no bf16.
TOLERANCES = {torch.float32: 1e-5, torch.float16: 4e-3} | ({} if DEVICE == CPU else {torch.bfloat16: 3e-2})


def make_packing(lengths, filler_count, device):
    ids = (torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]).long()
    return ops.Packing(ids.to(device), sum(lengths) + filler_count)


def draw_lengths(generator, longest):
    """With a one-token sentence, and an empty one last, as in a batch that is padded for a CUDA graph."""
    return [*generator.permutation([1, longest, int(generator.integers(2, longest))]).tolist(), 0]


def compare_with_float64(operation, inputs, dtype, has_gradient=True):
    """`operation` maps tensors to a list of tensors. Matrices among `inputs` are rounded to `dtype` for both sides."""
    inputs = [tensor.to(dtype) if tensor.ndim == 2 else tensor for tensor in inputs]
    results = []
    for uses_triton in (True, False):
        leaves = [(tensor.to(DEVICE) if uses_triton else tensor.double()).clone().requires_grad_() for tensor in inputs]
        with enable_triton(uses_triton), torch.set_grad_enabled(has_gradient):
            outputs = operation(*leaves)
        generator = torch.Generator().manual_seed(1)
        upstream = [torch.randn(output.shape, generator=generator).to(dtype).to(output) for output in outputs]
        results.append([*outputs, *(torch.autograd.grad(outputs, leaves, upstream) if has_gradient else ())])
    assert_close(*results, TOLERANCES[dtype])


def check_sentence_attention(generator, dtype, kind):
    head_count, head_size = int(generator.integers(1, 3)), int(generator.choice([8, 20, 32]))
    size, filler_count = head_count * head_size, int(generator.choice([0, 21]))
    query_lengths, key_lengths = draw_lengths(generator, 37), draw_lengths(generator, 70)

    def attend(queries, memory=None):
        target = make_packing(query_lengths, filler_count, queries.device)
        source = target if memory is None else make_packing(key_lengths, filler_count, queries.device)
        view = ops.SentenceView(target, source, causal=kind == "causal")
        return [ops.dot_attention(queries, queries if memory is None else memory, size, head_count, view)]

    inputs = [torch.randn(sum(query_lengths) + filler_count, size if kind == "source" else 3 * size)]
    inputs += [torch.randn(sum(key_lengths) + filler_count, 2 * size)] if kind == "source" else []
    compare_with_float64(attend, inputs, dtype)


def check_beam_attention(generator, dtype):
    size, width, step_count = int(generator.choice([24, 64])), 3, 37
    starts, ends = torch.tensor([40, 0]), torch.tensor([41, 35])
    cache_rows = torch.from_numpy(generator.integers(0, 50, (2 * width, step_count))).int()
    positions = torch.tensor([0, 1, 15, 16, 20, step_count - 1])

    def attend(queries, memory, vector, distance_bias):
        device = queries.device
        query_starts = width * torch.arange(3, device=device)
        ranges = ops.RowRanges(query_starts[:-1], query_starts[1:]), ops.RowRanges(starts.to(device), ends.to(device))
        source = ops.BeamSourceView(*ranges, 35)
        past = ops.BeamPastView(cache_rows.to(device), positions.to(device))
        views = source, past, replace(past, distance_bias=distance_bias)
        contexts = [ops.dot_attention(queries, memory, size, 2, view) for view in views]
        return [*contexts, ops.additive_attention(queries, memory, vector, source)]

    inputs = [
        torch.randn(2 * width, size),
        torch.randn(50, 2 * size),
        torch.randn(size) * size**-0.5,
        torch.randn(2, 9),
    ]
    compare_with_float64(attend, inputs, dtype, has_gradient=False)


def check_additive_attention(generator, dtype):
    size, lengths, filler_count = (
        int(generator.integers(9, 70)),
        draw_lengths(generator, 37),
        int(generator.choice([0, 21])),
    )

    def attend(queries, memory, vector):
        source = make_packing(lengths, filler_count, queries.device)
        return [ops.looped_additive_attention(memory, vector, source)(queries)]

    shapes = (len(lengths), size), (sum(lengths) + filler_count, 2 * size)
    compare_with_float64(attend, [*map(torch.randn, shapes), torch.randn(size) * size**-0.5], dtype)


def check_add_norm(generator, dtype):
    shape = int(generator.integers(1, 90)), int(generator.integers(3, 200))

    def add_norm(branch, stream, gain):
        return ops.add_norm(branch, stream.to(gain.dtype), gain, 0.0)

    compare_with_float64(add_norm, [torch.randn(shape), torch.randn(shape), torch.randn(shape[1])], dtype)


def check_feed_forward(generator, dtype):
    row_count, size, inner_size = generator.integers([1, 3, 3], [150, 80, 150]).tolist()
    inputs = [torch.randn(row_count, size), torch.randn(inner_size, size) / 8, torch.randn(size, inner_size) / 8]
    compare_with_float64(lambda *tensors: [ops.feed_forward(*tensors, 0.0)], inputs, dtype)


def check_rotation(generator, dtype):
    head_count, head_size, lengths = int(generator.integers(1, 6)), 2 * int(generator.integers(1, 20)), [1, 9, 0]

    def rotate(projected):
        packing = make_packing(lengths, 2, projected.device)
        return [ops.rotate(projected, head_count, ops.SentenceView(packing, packing))]

    compare_with_float64(rotate, [torch.randn(12, 3 * head_count * head_size)], dtype)


def check_cross_entropy(generator, dtype):
    vocab_size = int(generator.integers(5, 6000))
    labels = torch.tensor([PAD, vocab_size - 1, *generator.integers(1, vocab_size, 3)])

    def compute_loss(hidden, weight):
        if hidden.dtype == torch.float64:
            options = {"ignore_index": PAD, "label_smoothing": 0.1, "reduction": "sum"}
            return [functional.cross_entropy(hidden @ weight.T, labels, **options)]
        return [ops.output_loss(hidden, weight, labels.to(DEVICE), 0.1)[0]]

    compare_with_float64(compute_loss, [torch.randn(5, 8), torch.randn(vocab_size, 8) / 2], dtype)


def check_top_k(generator, dtype):
    vocab_size, k = int(generator.choice([7, 1000, 5003])), int(generator.integers(1, 7))
    logits = (3 * torch.randn(3, vocab_size + -vocab_size % 64)).to(dtype)
    logits[0, 5::1024] = 20 + torch.arange(len(logits[0, 5::1024]))  # the best share a lane
    logits[1] = 1  # all are tied
    bias = torch.zeros_like(logits[0])
    bias[[0, 1, 3, *range(vocab_size, len(bias))]] = -torch.inf
    with enable_triton():
        values, tokens, normalizers = (
            part.cpu() for part in select_top_k(logits.to(DEVICE), bias.to(DEVICE), k, vocab_size)
        )
    allowed = (logits + bias).float()
    assert torch.equal(values, allowed.topk(k).values) and tokens.max() < vocab_size
    for row, row_tokens, row_values in zip(allowed, tokens, values, strict=True):
        is_allowed = row_values.isfinite()
        assert torch.equal(row[row_tokens[is_allowed]], row_values[is_allowed])
        assert len(row_tokens[is_allowed].unique()) == is_allowed.sum()
    assert_close([normalizers[:, 0]], [logits[:, :vocab_size].double().logsumexp(1)], 1e-5)


CHECKS = {
    "self": lambda *arguments: check_sentence_attention(*arguments, "self"),
    "causal": lambda *arguments: check_sentence_attention(*arguments, "causal"),
    "source": lambda *arguments: check_sentence_attention(*arguments, "source"),
    "beam": check_beam_attention,
    "additive": check_additive_attention,
    "add_norm": check_add_norm,
    "feed_forward": check_feed_forward,
    "rotate": check_rotation,
    "cross_entropy": check_cross_entropy,
    "top_k": check_top_k,
}
# For each kernel, one of its outputs and the check that covers it.
KERNEL_OUTPUTS = {
    "attend": ("output", "self"),
    "attend_backward": ("d_keys", "source"),
    "attend_to_cache": ("output", "beam"),
    "attend_additively": ("output", "additive"),
    "attend_additively_backward": ("d_memory", "additive"),
    "add_norm": ("normed", "add_norm"),
    "add_norm_backward": ("d_gains", "add_norm"),
    "matmul_relu_dropout": ("output", "feed_forward"),
    "rotate": ("output", "rotate"),
    "cross_entropy": ("logits", "cross_entropy"),
    "select_top_k": ("top_logits", "top_k"),
}


@pytest.fixture(autouse=True)
def nan_in_new_tensors(monkeypatch):
    """An element that no kernel writes then fails the comparison."""
    for owner, name in ((torch, "empty_like"), (torch.Tensor, "new_empty")):
        original = getattr(owner, name)

        def allocate(*arguments, original=original, **options):
            tensor = original(*arguments, **options)
            return tensor.fill_(torch.nan) if tensor.is_floating_point() else tensor

        monkeypatch.setattr(owner, name, allocate)


@pytest.mark.parametrize(("seed", "dtype"), [*enumerate([*TOLERANCES, *TOLERANCES])], ids=str)
@pytest.mark.parametrize("name", CHECKS)
def test_kernel_matches_float64(name, seed, dtype):
    CHECKS[name](np.random.default_rng(seed), dtype)


@pytest.mark.parametrize("kernel_name", KERNEL_OUTPUTS)
def test_planted_fault_fails_the_comparison(monkeypatch, kernel_name):
    output_name, check_name = KERNEL_OUTPUTS[kernel_name]
    plant_fault(monkeypatch, kernel_name, output_name, lambda output: output[..., 1::2].mul_(1.1))
    with pytest.raises(AssertionError):
        CHECKS[check_name](np.random.default_rng(0), torch.float32)


@pytest.mark.parametrize("rate", [0.1, 0.5])
def test_dropout_masks_are_independent_and_reproducible(rate):
    ones, identity = torch.ones(256, 64, device=DEVICE, requires_grad=True), torch.eye(64, device=DEVICE)

    def draw_masks(seed):
        torch.manual_seed(seed)
        with enable_triton():
            return [
                ops.add_norm(ones, None, ones[0].detach(), rate)[0],
                ops.feed_forward(ones, identity, identity, rate),
            ]

    masks = [*draw_masks(0), *draw_masks(1)]
    for mask in masks:
        assert mask.unique().tolist() == pytest.approx([0, 1 / (1 - rate)])
        assert mask.mean().item() == pytest.approx(1, abs=0.03)
        assert torch.equal(torch.autograd.grad(mask.sum(), ones)[0], mask)
    assert all(map(torch.equal, masks[:2], draw_masks(0)))
    shifted = [masks[0].roll(1, 0), masks[0].roll(1, 1)]
    correlations = torch.stack([*masks, *shifted]).flatten(1).corrcoef()
    assert correlations.fill_diagonal_(0).abs().max() < 0.04


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_overflow_of_the_residual_stream_gives_nan():
    ones = torch.ones(3, 16, device=DEVICE)
    with enable_triton():
        assert ops.add_norm(ones, ones * 1e25, ones[0], 0)[1].isnan().all()
        assert ops.add_norm(ones, ones * 2, ones[0], 0)[1].isfinite().all()


@pytest.mark.slow
@pytest.mark.parametrize(("capability", "max_shared_kib"), [(80, 163), (86, 99), (90, 227)])
def test_every_kernel_compiles_within_the_shared_memory(capability, max_shared_kib, tmp_path):
    environment = {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": os.fspath(tmp_path)}
    output = run(sys.executable, "-m", "tests.gpu.compile_kernels", capability, cwd=CHECKOUT, env=environment).stdout
    rows = [line.split()[:2] for line in output.splitlines()]
    assert {name for name, _ in rows} == set(KERNEL_OUTPUTS)
    assert max(int(shared_bytes) for _, shared_bytes in rows) <= 1024 * max_shared_kib
