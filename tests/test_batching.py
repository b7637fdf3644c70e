from collections import Counter
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nmtflow.batching.batches import BucketBatches, StreamBatches
from nmtflow.batching.buckets import make_buckets
from nmtflow.batching.sequences import Sequences, id_type
from nmtflow.batching.settings import BucketSettings


def of_lengths(lengths):
    return Sequences.of([[4 + number] * length for number, length in enumerate(lengths)])


def test_the_tutorials_buckets_take_the_pairs_that_it_took():
    sources, targets = zip((3, 6), (4, 8), (4, 9), (5, 8), (8, 18), (39, 48), (40, 48), (39, 49), strict=True)
    settings = BucketSettings(edges=[(5, 10), (10, 15), (20, 25), (40, 50)])
    report = make_buckets(of_lengths(sources), of_lengths(targets), settings).report
    assert [bucket["pairs"] for bucket in report["buckets"]] == [2, 2, 1, 1] and report["too_long"] == 2


@given(st.lists(st.integers(1, 12), min_size=1, max_size=30), st.integers(1, 4))
def test_fitted_edges_waste_no_more_than_any_others(lengths, count):
    side = of_lengths(lengths)
    buckets = make_buckets(side, side, BucketSettings(count=count))
    least = min(
        sum(2 * min(edge for edge in (*edges, max(lengths)) if edge >= length) + 3 for length in lengths)
        for edges in combinations(range(1, 13), count - 1)
    )
    assert len(buckets.edges) <= count and sorted(buckets.members) == list(range(len(lengths)))
    assert buckets.report["padding_waste"] == pytest.approx(1 - sum(2 * n + 3 for n in lengths) / least, abs=1e-4)


def test_an_epoch_of_a_sorted_corpus_is_shuffled_weighted_and_repeatable():
    side = of_lengths([1 + number // 100 for number in range(2000)])
    buckets = make_buckets(side, side, BucketSettings(), [(1000, 1), (500, 3), (500, 0.5)])
    batches, again = (BucketBatches(side, side, buckets, 200, None, 1) for _ in range(2))
    firsts = [batches(number).source[:, 0] - 4 for number in range(len(batches))]
    seen = Counter(np.concatenate(firsts).tolist())
    assert {seen[n] for n in range(1000)} == {1} and {seen[n] for n in range(1000, 1500)} == {3}
    assert 200 < sum(seen[n] for n in range(1500, 2000)) < 300
    assert np.ptp(np.concatenate(firsts[:30])) > 1500
    assert np.array_equal(again(len(batches) + 7).source, batches(len(batches) + 7).source)
    assert not np.array_equal(batches(len(batches) + 7).source, batches(7).source)


def test_stream_batches_follow_on_and_cover_the_text():
    batches = StreamBatches(np.arange(4, 124), 4, 10, 1)
    first, second, third = map(batches, range(3))
    assert (first.continues, second.continues, batches(3).continues) == (False, True, False)
    assert np.array_equal(first.target[:, -1], second.target[:, 0])
    assert sorted(np.concatenate([b.target[:, 1:].ravel() for b in (first, second, third)])) == list(range(4, 124))


def test_ids_past_sixteen_bits_survive(tmp_path):
    with Sequences.writer(tmp_path / "x") as write:
        write(np.array([70_000, 2, 2], id_type(70_001)))
    assert Sequences.open(tmp_path / "x").padded(np.arange(2)).tolist() == [[70_000, 2], [2, 0]]


def test_a_sample_is_spread_over_the_whole_file(tmp_path):
    with Sequences.writer(tmp_path / "x") as write:
        write(Sequences.of([[10 + number] * (number % 3) for number in range(10)]).ids.astype(id_type(20)))
    sample = Sequences.read_sample(tmp_path / "x", 3)
    assert len(sample) == 3 and sample.ids.tolist() == [2, 2, 2]
    assert Sequences.read_sample(tmp_path / "x", 5).ids.tolist() == [2, 12, 12, 2, 14, 2, 2, 18, 18, 2]
