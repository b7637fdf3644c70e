"""Cells, kernels and architectures against plain references."""

import itertools
import shutil
import sys

import numpy as np
import pytest
import torch
from torch.autograd import gradcheck
from torch.nn import functional

from nmtflow import ops, scan
from nmtflow.batching.batches import batch_of
from nmtflow.batching.sequences import Sequences
from nmtflow.decoding.scoring import sentence_scores
from nmtflow.models.cells import Recurrent
from nmtflow.models.layers import Stream
from nmtflow.models.settings import ModelSettings
from nmtflow.models.store import ARCHITECTURES
from nmtflow.ops import Packing, SentenceView, add_norm, dispatch, dot_attention, linear, output_loss, private
from nmtflow.ops.blocks import _FeedForward
from nmtflow.ops.gates import _Gru
from nmtflow.tokens import BOS, PAD
from nmtflow.training.loss import TokenLoss, sampled_loss
from tests.helpers import CHECKOUT, run

SHAPES = [
    {"architecture": "transformer", "decoder_layers": 1},
    {"architecture": "transformer", "rotary": True},
    {"architecture": "rnn", "cell": "lstm"},
    {"architecture": "rnn", "cell": "gru", "attention": "additive", "bidirectional": False},
    {"architecture": "tutorial", "cell": "gru"},
    {"architecture": "tutorial", "cell": "lstm"},
]
each_shape = pytest.mark.parametrize("shape", SHAPES, ids=lambda shape: "-".join(map(str, shape.values())))


@pytest.fixture(params=[1, 10**9], ids=["kernels", "plain"])
def either_path(request, monkeypatch):
    monkeypatch.setattr(dispatch, "KERNEL_ROWS", request.param)


def random_model(shape, vocabulary=37):
    torch.manual_seed(0)
    settings = ModelSettings(**{"layers": 2, "size": 40, "heads": 2, "feed_forward": 24, "dropout": 0} | shape)
    model = ARCHITECTURES[settings.architecture](settings, None, vocabulary)
    for weight in model.parameters():
        weight.data += 0.1 * torch.randn_like(weight)  # some start at zero, which would hide faults
    return model


def random_pairs(count=12, longest=35):
    random = np.random.default_rng(0)
    return [Sequences.of([random.integers(4, 37, random.integers(longest)) for _ in range(count)]) for _ in range(2)]


def loss_and_gradient(model, precision=torch.float32):
    model.zero_grad()
    loss = TokenLoss(0.1)(model, batch_of(*random_pairs(), np.arange(12)), precision).minimised
    loss.backward()
    return loss.item(), torch.cat([weight.grad.flatten().cpu() for weight in model.parameters()])


def doubles(*shapes):
    torch.manual_seed(0)
    return [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]


def rows_of(*lengths):
    return Packing((torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]).long(), sum(lengths))


def test_scan_returns_every_state_and_is_differentiable():
    elements = torch.tensor([1.0, 2, 2, 2], requires_grad=True)
    states = scan(torch.add, elements, torch.tensor(0.0))
    states.sum().backward()
    assert states.tolist() == scan(torch.add, elements).tolist() == [1, 3, 5, 7]
    assert elements.grad.tolist() == [4, 3, 2, 1]


def by_the_book(cell, layer, state, x):
    h, c = state
    left = layer.input_weight.detach().numpy() @ x + layer.input_bias.detach().numpy()
    right = layer.state_weight.detach().numpy() @ h + layer.state_bias.detach().numpy()
    gates = 1 / (1 + np.exp(-left - right))
    if cell == "gru":
        reset, keep, _ = np.split(gates, 3)
        return keep * h + (1 - keep) * np.tanh(left[-len(h) :] + reset * right[-len(h) :]), c
    if cell == "lstm":
        write, keep, _, show = np.split(gates, 4)
        c = keep * c + write * np.tanh(np.split(left + right, 4)[2])
        return show * np.tanh(c), c
    return np.tanh(left + right) if cell == "tanh" else np.maximum(left + right, 0), c


@pytest.mark.usefixtures("either_path")
@pytest.mark.parametrize("cell", ["gru", "lstm", "tanh", "irnn"])
def test_each_cell_matches_its_equations_whole_and_step_by_step(cell):
    layer, inputs = Recurrent(cell, 3, 5), torch.randn(6, 1, 3)
    state, expected = (np.zeros(5), np.zeros(5)), []
    for x in inputs[:, 0].numpy():
        expected.append((state := by_the_book(cell, layer, state, x))[0])
    stepped = scan(layer.stepper(torch.float32), inputs, torch.zeros(1, layer.state_size))[..., :5]
    for outputs in (layer(inputs)[0], stepped):
        np.testing.assert_allclose(outputs[:, 0].detach(), expected, atol=1e-5)
    assert torch.equal(layer.state_weight, torch.eye(5)) == (cell == "irnn")


@pytest.mark.usefixtures("either_path")
@pytest.mark.parametrize("cell", ["gru", "lstm"])
@pytest.mark.parametrize("scale", [1, 100], ids=["usual", "saturated"])
def test_our_loops_give_the_gradients_of_pytorchs_cells(cell, scale):
    torch.manual_seed(0)
    ours, theirs = Recurrent(cell, 3, 19), getattr(torch.nn, cell.upper())(3, 19)
    theirs.load_state_dict(dict(zip(theirs.state_dict(), ours.parameters(), strict=True)))
    inputs, upstream = (scale * torch.randn(6, 40, 3)).requires_grad_(), torch.randn(6, 40, 19)
    expected = torch.autograd.grad(theirs(inputs)[0], [inputs, *theirs.parameters()], upstream)
    stepped = scan(ours.stepper(torch.float32), inputs, torch.zeros(40, ours.state_size))[..., :19]
    for outputs in (ours(inputs)[0], stepped):
        found = torch.autograd.grad(outputs, [inputs, *ours.parameters()], upstream)
        assert all((one - other).norm() < 1e-4 * other.norm() for one, other in zip(found, expected, strict=True))


def test_gradcheck_of_the_gru_kernel():
    assert gradcheck(_Gru.apply, doubles((2, 57), (2, 57), (2, 19)))


def test_gradcheck_of_products_and_reordering():
    assert gradcheck(linear, doubles((5, 3), (4, 3)))
    rows = rows_of(3, 1, 2)
    assert gradcheck(lambda x: rows.unpad(rows.pad(x, True).cumsum(0), True), doubles((6, 2)))


@pytest.mark.usefixtures("either_path")
def test_gradcheck_of_the_norm_with_dropout():
    def function(*inputs):
        torch.manual_seed(1)
        return add_norm(*inputs, 0.3)

    assert gradcheck(function, doubles((3, 19), (3, 19), (19,)))


@pytest.mark.usefixtures("either_path")
def test_an_overflow_in_the_norm_shows_as_nan():
    ones = torch.ones(3, 19, requires_grad=True)
    assert add_norm(ones, 1e25 * ones, ones[0], 0)[1].isnan().all()


@pytest.mark.usefixtures("either_path")
def test_the_residual_stream_counts_each_branch_once():
    embedded, first, second = torch.randn(3, 5, 19)
    stream = Stream(embedded, torch.float32, dropout=0)
    stream.add(first)
    stream.add(second)
    expected = functional.rms_norm(embedded + first + second, [19])
    for _ in range(2):
        assert torch.allclose(stream.normed(torch.ones(19)), expected, atol=1e-4)


@each_shape
def test_the_public_path_is_taken_when_pytorch_lacks_a_private_operator(shape, monkeypatch):
    assert private.operator("ops.mkldnn._gone") is private.operator("_gone") is None
    model = random_model(shape)
    expected_loss, expected = loss_and_gradient(model)
    asked = []
    monkeypatch.setattr(private, "operator", asked.append)
    loss, gradient = loss_and_gradient(model)
    assert asked and loss == pytest.approx(expected_loss, rel=1e-5)
    assert (gradient - expected).norm() < 1e-4 * expected.norm()
    weights = [torch.ones(2), torch.zeros(1)]
    private.for_each("lerp_", weights, [torch.zeros(2), torch.ones(1)], 0.25)
    assert torch.cat(weights).tolist() == [0.75, 0.75, 0.25]


def test_a_kernel_is_compiled_again_when_a_file_that_it_imports_changes(tmp_path):
    kernels = shutil.copytree(
        CHECKOUT / "nmtflow/kernels", tmp_path / "nmtflow/kernels", ignore=lambda *_: ["__pycache__"]
    )
    (tmp_path / "nmtflow/__init__.py").touch()
    (kernels / "outer.py").write_text(
        "from nmtflow.kernels.compiling import serial\n"
        "from nmtflow.kernels.constant import VALUE\n"
        "@serial\ndef value(): return VALUE\n"
    )
    code = "from nmtflow.kernels.outer import value; print(value(), len(value.stats.cache_hits))"
    for value, expected in ((1, "1 0"), (1, "1 1"), (22, "22 0")):
        (kernels / "constant.py").write_text(f"VALUE = {value}\n")
        assert run(sys.executable, "-c", code, cwd=tmp_path).stdout.strip() == expected


def test_gradcheck_of_the_feed_forward_block_with_dropout():
    assert gradcheck(lambda *inputs: _FeedForward.apply(*inputs, 0.3, 7), doubles((4, 5), (19, 5), (5, 19)))


@pytest.mark.slow
@pytest.mark.usefixtures("either_path")
def test_gradcheck_of_attention():
    own, other = rows_of(3, 1, 2), rows_of(2, 17, 1)
    assert gradcheck(lambda x: dot_attention(x, x, 6, 2, SentenceView(own, own, True)), doubles((6, 18)))
    assert gradcheck(lambda q, m: dot_attention(q, m, 6, 2, SentenceView(own, other)), doubles((6, 6), (20, 12)))


@pytest.mark.usefixtures("either_path")
def test_the_loss_matches_pytorchs_in_chunks_and_passes_gradcheck(monkeypatch):
    monkeypatch.setattr(ops.loss, "CPU_CHUNK_ROWS", 32)
    (hidden, weight), labels = doubles((70, 3), (21, 3)), torch.arange(70) % 21
    loss, plain = output_loss(hidden, weight, labels, 0.2)
    logits = hidden @ weight.T
    assert torch.isclose(
        loss, functional.cross_entropy(logits, labels, ignore_index=PAD, label_smoothing=0.2, reduction="sum")
    )
    assert torch.allclose(plain, functional.cross_entropy(logits, labels, ignore_index=PAD, reduction="none"))
    assert gradcheck(lambda h, w: output_loss(h, w, labels, 0.2)[0], (hidden, weight))


def test_dropout_in_the_kernel_is_unbiased_and_independent():
    ones = torch.ones(500, 200)
    first, second = (add_norm(ones, None, ones[0], 0.25)[0] for _ in range(2))
    assert first.mean() == pytest.approx(1, abs=0.01) and (first == 0).float().mean() == pytest.approx(0.25, abs=0.01)
    for other in (second, first.roll(1, 0), first.roll(1, 1)):
        assert ((first == 0) & (other == 0)).float().mean() == pytest.approx(0.25**2, abs=0.005)


def test_the_sampled_loss_estimates_the_full_one():
    """For common labels, whose own correction is nil. For rare ones it reads low, as TensorFlow's does."""
    torch.manual_seed(0)
    hidden, weight, labels = torch.randn(64, 8), 0.2 * torch.randn(2000, 8), torch.randint(4, 7, (64,))
    estimates = [sampled_loss(hidden, weight, labels, 200, 0)[0] for _ in range(20)]
    assert np.mean(estimates) == pytest.approx(output_loss(hidden, weight, labels)[0].item(), rel=0.01)


@pytest.mark.slow
@each_shape
@pytest.mark.parametrize(("precision", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 0.05)])
def test_kernels_and_mixed_precision_agree_with_plain_fp32(shape, precision, tolerance, monkeypatch):
    model = random_model(shape)
    loss, gradient = loss_and_gradient(model, precision)
    monkeypatch.setattr(dispatch, "KERNEL_ROWS", 10**9)
    expected_loss, expected = loss_and_gradient(model)
    assert loss == pytest.approx(expected_loss, rel=tolerance / 10)
    assert (gradient - expected).norm() < tolerance * expected.norm()


@each_shape
@pytest.mark.usefixtures("either_path")
@torch.no_grad()
def test_a_padded_batch_scores_as_each_sentence_does_step_by_step(shape):
    model, (source, target) = random_model(shape).eval(), random_pairs(6, 20)
    for number, together in enumerate(sentence_scores(model, source, target)):
        state, alone = model.start(source.padded(np.array([number]))), 0
        ids = [BOS, *target.padded(np.array([number]))[0]]
        for given, wanted in itertools.pairwise(ids):
            log_probabilities, state = model.step(state, np.array([0]), np.array([given]))
            alone += log_probabilities[0, wanted].item()
        assert together == pytest.approx(alone, rel=1e-5)


def test_the_tutorial_decoder_can_feed_on_its_own_output():
    model = random_model({"architecture": "tutorial", "own_output_rate": 1.0})
    batch = batch_of(*random_pairs(), np.arange(12))
    before = model.features(batch)[0]
    batch.target[batch.target > 3] = 4
    assert torch.equal(model.features(batch)[0], before)
    assert not torch.equal(model.eval().features(batch)[0], before)
