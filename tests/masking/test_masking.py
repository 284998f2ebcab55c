import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from daliload.base.arrays import Ragged
from daliload.base.draws import Random
from daliload.masking.budgets import draw_budgets
from daliload.masking.patches import hide_blocks, split_patches
from daliload.masking.spans import mask_spans
from daliload.masking.tokens import hide_poisson_spans, mask_tokens, order_segments

SENTINELS = np.arange(1000, 1040)


def keys(count, seed=0):
    return Random(seed, np.arange(count)).keys("test")


def budgets(alphas, total, least=0, most=10**6, count=20_000):
    table = np.tile(np.array(alphas, float), (count, 1))
    return draw_budgets(
        table, np.full(count, total), np.full(len(alphas), least), np.full(table.shape, most), keys(count)
    )


@pytest.mark.parametrize("alphas", [[0.5] * 4, [0.01] * 4, [10, 1, 0.1, 0.05], [1000, 0.5, 0.5, 0.5]])
def test_budgets_have_the_moments_of_numpys_dirichlet(alphas):
    rng, found = np.random.default_rng(0), budgets(alphas, 64)
    expected = (64 * rng.dirichlet(alphas, len(found)).clip(max=1 - 1e-7)).astype(int)
    for row in expected:
        np.add.at(row, rng.dirichlet(alphas, 64 - row.sum()).argmax(axis=1), 1)
    assert (found.sum(axis=1) == 64).all()
    for power in (1, 2):
        error = np.hypot((found**power).std(axis=0), (expected**power).std(axis=0)) / len(found) ** 0.5
        assert (abs((found**power).mean(axis=0) - (expected**power).mean(axis=0)) <= 5 * error + 1e-3).all()


def test_budgets_respect_zero_alphas_caps_and_minimums():
    assert (budgets([1000, 0, 0], 128) == (128, 0, 0)).all()
    assert (budgets([0, 0, 0, 0], 128) == 32).all()
    assert budgets([1, 1], 100, most=60).max() == 60
    assert budgets([1, 1, 1], 30, least=4).min() == 4


@given(st.integers(1, 30), st.integers(0, 35), st.integers(-1, 35))
def test_patches_are_split_into_disjoint_inputs_and_targets(length, inputs, targets):
    unseen, unwanted, attention = (
        a[0] for a in split_patches(length, np.array([inputs]), np.array([targets]), keys(1, length))
    )
    seen = min(inputs, length)
    wanted = length - seen if targets < 0 else min(targets, length - seen)
    assert ((~unseen).sum(), (~unwanted).sum(), (unseen | unwanted).all()) == (seen, wanted, True)
    assert attention.tolist() == [wanted * (i == (~unwanted).argmax()) for i in range(length)]


def test_every_patch_is_as_likely_as_another():
    unseen, unwanted, _ = split_patches(10, np.full(20_000, 3), np.full(20_000, 2), keys(20_000))
    assert np.allclose((~unseen).mean(axis=0), 0.3, atol=0.015)
    assert np.allclose((~unwanted).mean(axis=0), 0.2, atol=0.015)


def spans(tokens, keep, inputs, targets, *, most=20, chunk=1, count=1, seed=0):
    rows, starts = Ragged.of([tokens] * count), np.tile(np.arange(len(tokens)) % chunk == 0, count)
    full = (np.full(count, value) for value in (float(keep), inputs, targets))
    return mask_spans(rows, starts, most, *full, SENTINELS, 0, keys(count, seed))


def obvious_spans(tokens, kept):
    seen, wanted, sentinels = [], [], iter(SENTINELS.tolist())
    for keep, run in itertools.groupby(zip(tokens, kept, strict=True), lambda pair: pair[1]):
        run = [token for token, _ in run]
        seen += run if keep else [sentinel := next(sentinels)]
        wanted += [] if keep else [sentinel, *run]
    return seen, [*wanted, next(sentinels)]


@given(
    st.integers(0, 26),
    st.floats(0, 1),
    st.integers(0, 20),
    st.integers(-1, 22),
    st.sampled_from([1, 3]),
    st.integers(0, 99),
)
def test_spans_are_what_the_obvious_loop_makes_of_the_kept_tokens(length, keep, inputs, targets, chunk, seed):
    tokens = list(range(1, length + 1))
    tensor, unseen, unwanted, attention = (a[0] for a in spans(tokens, keep, inputs, targets, chunk=chunk, seed=seed))
    tokens = tokens if length <= 20 else tokens[: 20 // chunk * chunk]
    kept = [token in tensor[~unseen] for token in tokens]
    seen, wanted = obvious_spans(tokens, kept)
    assert all(len(set(kept[at : at + chunk])) == 1 for at in range(0, len(kept), chunk))
    assert tensor[: (~unseen).sum()].tolist() == (seen if inputs else [])
    assert (~unseen).sum() <= inputs
    starts = [at for at, token in enumerate(wanted) if token >= SENTINELS[0]]
    if 0 <= targets < len(wanted):
        fitting = next((wanted[at:] for at in starts if len(wanted) - at <= targets), [])
        allowed = [
            wanted[at : at + targets] if len(wanted) - at >= targets else fitting for at in starts[:-1] or starts
        ]
    else:
        allowed = [wanted]
    assert tensor[inputs : inputs + (~unwanted).sum()].tolist() == tensor[~unwanted].tolist() in allowed
    assert np.array_equal(attention, ~unwanted)
    assert not tensor[unseen & unwanted].any()


def test_the_keep_probability_backs_off_as_the_obvious_loop_does():
    rng, tokens, sizes = np.random.default_rng(0), list(range(1, 19)), []
    for _ in range(3000):
        keep = 0.9
        while len(seen := obvious_spans(tokens, rng.random(18) < keep)[0]) > 9:
            keep *= 0.9
        sizes.append(len(seen))
    assert abs((~spans(tokens, 0.9, 9, -1, count=3000)[1]).sum(axis=1).mean() - np.mean(sizes)) < 0.15


def test_blocks_hide_nearly_their_share_in_rectangles():
    hidden = hide_blocks(16, 102, 4, 0.3, keys(2000))
    assert hidden.sum(axis=(1, 2)).max() == 102
    assert hidden.sum(axis=(1, 2)).mean() > 99
    assert (hidden[:, 1:] != hidden[:, :-1]).mean() < 0.15  # 0.48 for scattered patches
    assert np.allclose(hidden.mean(axis=0), hidden.mean(axis=0).T, atol=0.06)


def test_poisson_spans_hide_the_expected_share_of_allowed_tokens():
    allowed = np.tile(np.arange(512) < 400, (500, 1))
    hidden = hide_poisson_spans(allowed, 0.115, 3.0, keys(500))
    survival = 1 - np.cumsum([np.exp(-3) * 3**k / np.prod(range(1, k + 1)) for k in range(15)])
    assert not hidden[~allowed].any()
    assert abs(hidden[:, 20:400].mean() - (1 - np.prod(1 - 0.115 * survival))) < 0.006


@given(st.integers(0, 12), st.none() | st.integers(0, 12), st.integers(0, 3), st.booleans(), st.integers(5, 20))
def test_segments_are_cut_and_swapped_as_the_obvious_loop_does(first, second, padding, swap, width):
    parts = [list(range(10, 10 + first))] + ([] if second is None else [list(range(30, 30 + second))])
    stored = [1, *(token for part in parts for token in (*part, 2)), *[0] * padding]
    ids, types, segments = order_segments(Ragged.of([stored]), np.array([swap]), width, 1, 2, 0)
    while sum(map(len, parts)) + len(parts) + 1 > width:
        max(reversed(parts), key=len).pop()
    parts = parts[::-1] if swap else parts
    expected = [(1, 0), *((token, kind) for kind, part in enumerate(parts) for token in (*part, 2))]
    assert list(zip(ids[0], types[0], strict=True)) == expected + [(0, 0)] * (width - len(expected))
    assert segments[0] == len(parts)


def test_bert_masks_80_10_10_of_uniform_ordinary_positions():
    before = np.tile([1, *range(10, 40), 2, *range(40, 67), 2, 0, 0], (4000, 1))
    ids = before.copy()
    positions, originals, weights = mask_tokens(ids, np.array([1, 2, 0]), 0.15, 20, 3, 30_000, keys(4000))
    assert (weights == (np.arange(20) < 9)).all()
    assert (np.diff(positions[:, :9]) > 0).all()
    assert not positions[:, 9:].any()
    assert np.array_equal(originals[:, :9], np.take_along_axis(before, positions[:, :9], 1))
    after = np.take_along_axis(ids, positions[:, :9], 1)
    assert np.allclose([(after == 3).mean(), (after == originals[:, :9]).mean()], [0.8, 0.1], atol=0.01)
    assert (ids != before).sum() == (after != originals[:, :9]).sum()
    assert np.allclose(np.bincount(positions[:, :9].ravel(), minlength=62) / 4000, (before[0] > 2) * 9 / 57, atol=0.025)
