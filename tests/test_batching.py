import itertools
import threading

import numpy as np
import pytest

from kws_jax.data.batch import Example
from kws_jax.data.buckets import bucket_lengths
from kws_jax.data.clips import Clip
from kws_jax.data.prefetch import prefetch
from kws_jax.data.sampler import Sampler


def make_sampler(count=103, share=0.2, seed=0, devices=1):
    lengths = np.random.default_rng(0).integers(800, 30_000, count)
    examples = [
        Example(index, Clip(None, length, np.full(length, index + 1.0)), (1,) * (1 + index % 7), 1)
        for index, length in enumerate(lengths)
    ]
    buckets = bucket_lengths(lengths, 3, fewest_members=12)
    return Sampler(
        examples, batch_size=6, lengths=buckets, held_out_share=share, seed=seed, devices=devices
    )


def ids(draws):
    return [([e.id for e in draw.train], [e.id for e in draw.held_out]) for draw in draws]


@pytest.mark.parametrize("seed", range(10))
def test_buckets_pad_as_little_as_any_choice(seed):
    counts = np.random.default_rng(seed).integers(1, 12, 30) * 1600

    def padded(lengths):
        members = np.searchsorted(lengths, counts)
        return np.take(lengths, members).sum() if np.bincount(members).min() >= 5 else np.inf

    *inner, longest = np.unique(counts)
    choices = (c for size in range(3) for c in itertools.combinations(inner, size))
    assert padded(bucket_lengths(counts, 3, 5)) == min(padded([*c, longest]) for c in choices)


@pytest.mark.parametrize(("count", "share"), [(103, 0), (103, 0.2), (103, 0.9), (2, 0.1), (1, 0)])
def test_an_epoch_uses_each_example_once_and_never_a_held_out_one(count, share):
    sampler = make_sampler(count, share)
    held_out = [example.id for bucket in sampler.buckets for example in bucket.held_out]
    assert len(held_out) == pytest.approx(share * count, abs=3)
    steps = sampler.steps_per_epoch
    for epoch in range(2):
        drawn = ids(sampler.draws(epoch * steps, (epoch + 1) * steps))
        assert sorted([id for train, _ in drawn for id in train] + held_out) == list(range(count))
        assert all(set(held) <= set(held_out) and bool(held) == bool(share) for _, held in drawn)


@pytest.mark.parametrize("share", [0, 0.2, 0.5])
def test_only_the_longest_bucket_has_empty_rows(share):
    *shorter, longest = make_sampler(103, share).buckets
    assert [len(bucket.train) % 6 for bucket in shorter] == [0, 0]
    for bucket in *shorter, longest:
        members = bucket.train + bucket.held_out
        assert max(example.clip.sample_count for example in members) <= bucket.shape.samples


def test_order_depends_on_the_seed_and_step_alone():
    whole = ids(make_sampler().draws(0, 50))
    assert ids(make_sampler(devices=4).draws(23, 50)) == whole[23:]
    assert ids(make_sampler(seed=1).draws(0, 50)) != whole
    steps = make_sampler().steps_per_epoch
    assert [train for train, _ in whole[:steps]] != [train for train, _ in whole[steps : 2 * steps]]


def test_batches_have_few_shapes_and_divide_among_devices():
    shapes = set()
    for draw in make_sampler(devices=4).draws(0, 40):
        batch, held_out = draw.load(pytest.fail)
        shapes.add((batch.samples.shape, batch.labels.shape, held_out.samples.shape))
        assert (len(batch.ids), len(held_out.ids)) == (8, 4)
        np.testing.assert_array_equal(batch.samples.sum(1), (batch.ids + 1) * batch.sample_counts)
        np.testing.assert_array_equal(batch.labels.sum(1), batch.label_counts)
        assert np.count_nonzero(batch.sample_counts) == len(draw.train)
    assert len(shapes) == 3


def test_prefetch_loads_ahead_in_order_and_passes_errors_on():
    second_loaded = threading.Event()

    def load(item):
        if item == 1:
            second_loaded.set()
        return 6 // (3 - item)

    loaded = prefetch(load, range(9))
    assert next(loaded) == 2
    assert second_loaded.wait(30)
    assert [next(loaded), next(loaded)] == [3, 6]
    with pytest.raises(ZeroDivisionError):
        next(loaded)


@pytest.mark.parametrize(("exponent", "ratio"), [(1, 16), (0.5, 4), (0, 1)])
def test_a_languages_share_is_its_size_to_the_exponent(exponent, ratio):
    examples = [
        Example(i, Clip(None, 1600 << i % 2, None), (1,), 1, int(i >= 320)) for i in range(340)
    ]
    sampler = Sampler(
        examples,
        batch_size=8,
        lengths=[1600, 3200],
        held_out_share=0.25,
        seed=0,
        devices=1,
        language_exponent=exponent,
    )
    draws = list(sampler.draws(0, 10 * sampler.steps_per_epoch))
    for part in "train", "held_out":
        large, small = np.bincount([e.head for draw in draws for e in getattr(draw, part)])
        assert large / small == pytest.approx(ratio, rel=0.4)
    epoch = {e.id for draw in draws[: sampler.steps_per_epoch] for e in draw.train}
    assert epoch == {e.id for bucket in sampler.buckets for e in bucket.train}
    assert ids(sampler.draws(50, 70)) == ids(draws[50:70])
