import json
import random

import numpy as np
import pyemblib
import pytest
import torch
from torch.nn.functional import logsigmoid

from nmtflow import NmtflowError, WordVectors
from nmtflow.files import write_lines
from nmtflow.kernels.word2vec import train_span
from nmtflow.tokens import EOS
from nmtflow.vectors.counting import cooccurrences
from nmtflow.vectors.settings import VectorSettings
from nmtflow.vectors.text import index_text
from nmtflow.vectors.train import train_vectors
from nmtflow.vectors.word_tests import evaluate_vectors
from tests.helpers import refusal, run

ROYALS = WordVectors(
    ["man", "woman", "King", "queen", "été", "#"],
    np.array([[1, 0, 0], [0, 1, 0], [1, 0, 1], [0, 1, 1], [-1, 0.25, 0], [0, -1, 0.5]], np.float32),
)


def topic_lines(count=4000):
    choose = random.Random(0)
    return [" ".join(f"{topic}{choose.randrange(8)}" for _ in range(8)) for topic in choose.choices("abcd", k=count)]


def trained(folder, lines, by_characters=False, **settings):
    write_lines(folder / "text", lines)
    ids, names = index_text(folder / "text", folder / "ids", by_characters)
    return train_vectors([ids], names, VectorSettings(**{"size": 20, "sample": 0, "threads": 1} | settings))


@pytest.mark.parametrize("cbow", [False, True])
def test_the_kernels_updates_match_autograd(cbow):
    """Three words and a window of one, with every negative being row 3."""
    tables = np.random.default_rng(0).normal(0, 0.4, (2, 4, 32)).astype(np.float32)
    inputs, outputs = (torch.tensor(table, requires_grad=True) for table in tables)
    expected_loss = 0
    for centre, context in enumerate([[1], [0, 2], [1]]):
        rows = inputs[context]
        if cbow:  # as in word2vec, each word of the context gets the whole gradient of their mean
            rows = (rows.mean(0).detach() + (rows - rows.detach()).sum(0))[None]
        loss = -logsigmoid(rows @ outputs[centre]).sum() - 4 * logsigmoid(-rows @ outputs[3]).sum()
        for table, gradient in zip((inputs, outputs), torch.autograd.grad(loss, (inputs, outputs)), strict=True):
            table.data -= 0.1 * gradient
        expected_loss += loss.item()
    data = np.arange(3, dtype=np.uint32), np.arange(3), np.ones(3, np.float32), np.full(1 << 16, 3, np.int32)
    loss, predictions = train_span(*data, *tables, 1, 4, cbow, 0.1, 0.1, 1)
    np.testing.assert_allclose(tables, [inputs.detach(), outputs.detach()], atol=1e-5)
    assert (loss, predictions) == (pytest.approx(expected_loss, rel=1e-4), 3 if cbow else 4)


@pytest.mark.parametrize("settings", [{}, {"method": "cbow"}, {"negatives": 15, "threads": 2}, {"method": "counts"}])
def test_words_of_one_topic_become_neighbours(tmp_path, settings):
    vectors, report = trained(tmp_path, topic_lines(), **settings)
    assert {word[0] for word, _ in vectors.neighbors("a0", 7)} == {"a"}
    if settings.get("method") != "counts":
        assert len(report["epoch_losses"]) == 5 and report["epoch_losses"][-1] < report["epoch_losses"][0]


def test_the_loss_is_a_mean_for_each_prediction(tmp_path):
    [loss] = trained(tmp_path, topic_lines(), learning_rate=1e-9, epochs=1)[1]["epoch_losses"]
    assert loss == pytest.approx((1 + 5 * 31 / 32) * np.log(2), rel=0.01)  # a negative equal to the word is skipped


def test_the_same_seed_gives_the_same_bytes(tmp_path):
    first, again, other = (trained(tmp_path, topic_lines(40_000), seed=seed, epochs=1)[0].matrix for seed in (1, 1, 2))
    assert first.tobytes() == again.tobytes() != other.tobytes()


def test_counts_stay_within_lines_and_the_window():
    ids, rows_of = np.array([4, 5, 6, 4, EOS, 5, 6, EOS]), np.array([-1, -1, -1, -1, 0, 1, 2])
    assert cooccurrences([ids], rows_of, 2).toarray().tolist() == [[0, 2, 2], [2, 0, 2], [2, 2, 0]]


@pytest.mark.parametrize("ppmi", [False, True])
def test_counting_puts_dog_nearer_to_cat_than_to_bird(tmp_path, ppmi):
    lines = [f"the {pet} {deed}" for pet in ("dog", "cat") for deed in ("has fur", "chases mice", "sleeps indoors")]
    lines += ["the dog barks", "the bird has feathers", "the bird flies high", "the bird sings"]
    cosines = dict(trained(tmp_path, lines, method="counts", ppmi=ppmi, min_count=1, size=5)[0].neighbors("dog", 99))
    assert cosines["cat"] > cosines["bird"]


def test_characters_can_be_the_tokens(tmp_path):
    assert sorted(trained(tmp_path, ["春風 花\U00020000"] * 9, by_characters=True)[0].words) == sorted(
        "春風花\U00020000"
    )


def test_binary_entries_need_no_newline_between_them(tmp_path):
    """The original word2vec tool ends each entry with a newline, and gensim does not."""
    (tmp_path / "x.bin").write_bytes(b"2 1\na \x00\x00\x80\x3f\xc3\xa9 \x00\x00\x00\xc0")
    vectors = WordVectors.load(tmp_path / "x.bin")
    assert (vectors.words, vectors.matrix.tolist()) == (["a", "é"], [[1], [-2]])


@pytest.mark.parametrize(("name", "mode"), [("x.vec", pyemblib.Mode.Text), ("x.bin", pyemblib.Mode.Binary)])
def test_an_independent_reader_opens_saved_vectors(tmp_path, name, mode):
    ROYALS.save(path := tmp_path / name)
    words, rows = pyemblib.word2vec.read(path, mode)
    loaded = WordVectors.load(path)
    assert words == loaded.words == ROYALS.words
    assert np.array_equal(rows, ROYALS.matrix) and np.array_equal(loaded.matrix, ROYALS.matrix)
    assert loaded.analogy("man", "King", "woman", 1) == [("queen", pytest.approx(0.9586, abs=1e-4))]
    path.write_bytes(path.read_bytes()[:-15])
    with pytest.raises(NmtflowError, match="not a whole file"):
        WordVectors.load(path)


def test_queries_take_plain_words_in_a_table_of_pieces():
    pieces = WordVectors(["▁man", "▁wo", "man", "▁king", "▁queen", "s"], ROYALS.matrix)
    assert pieces.neighbors("king", 1)[0][0] == "wo"
    assert {word for word, _ in pieces.neighbors("woman", 9)} == {"man", "king", "queen", "-s"}
    with pytest.raises(NmtflowError, match="no vector for 'kinq'; did you mean king"):
        pieces.neighbors("kinq")


def test_word_tests_report_their_coverage(tmp_path):
    write_lines(tmp_path / "a", [": royal", "Man king woman queen", "man king woman été", "a b c d", "e f g h"])
    write_lines(tmp_path / "s", ["w1;w2;score\r", "man;king;7,5\r", "man;woman;3\r", "man;été;1\r", "x;y;2\r"])
    assert evaluate_vectors(ROYALS, tmp_path / "a") == {"items": 4, "coverage": 0.5, "accuracy": 0.5}
    assert evaluate_vectors(ROYALS, tmp_path / "s") == {"items": 4, "coverage": 0.75, "spearman": 1}


def test_the_commands(tmp_path):
    write_lines(text := tmp_path / "text", topic_lines())
    out = tmp_path / "out.bin"
    report = json.loads(run("nmtflow", "vectors", "train", text, "--out", out, "--set", "word2vec.sample=0").stdout)
    assert report["words"] == 32
    assert run("nmtflow", "vectors", "neighbors", out, "b1").stdout.startswith("b")
    assert run("nmtflow", "vectors", "analogy", out, "a1", "b1", "a2").stdout.startswith("b")
    assert "no vector for 'zebra'" in refusal("nmtflow", "vectors", "neighbors", out, "zebra")
    assert "did you mean window" in refusal("nmtflow", "vectors", "train", text, "--out", out, "--set", "windw=2")
    assert "would be lost" in refusal("nmtflow", "vectors", "train", text, "--out", text)
