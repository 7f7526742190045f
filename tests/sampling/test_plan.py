import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from streamvid.sampling import Plan

sizes = {"count": st.integers(1, 300), "batch": st.integers(1, 9), "seed": st.integers(0, 5)}


def taken(plans, epoch=0, position=0):
    """The valid samples of all ranks, step by step."""
    steps = zip(*(plan.steps(epoch, position) for plan in plans), strict=True)
    return [s for step in steps for part in step for s, valid in zip(part.samples, part.valid, strict=True) if valid]


def ranks(count, batch, seed, world, drop_last=False):
    return [Plan(count, batch, True, seed, drop_last, rank, world) for rank in range(world)]


@given(**sizes, world=st.integers(1, 5))
def test_ranks_take_equal_steps_and_every_sample_once(count, batch, seed, world):
    plans = ranks(count, batch, seed, world)
    assert sorted(taken(plans)) == list(range(count))
    assert {len(list(plan.steps(0))) for plan in plans} == {plans[0].length()}
    assert taken(plans) == taken(ranks(count, 1, seed, 1))


@given(**sizes, world=st.integers(1, 5))
def test_drop_last_leaves_only_full_batches(count, batch, seed, world):
    assert len(taken(ranks(count, batch, seed, world, True))) == count - count % (batch * world)


@given(**sizes, before=st.integers(1, 4), after=st.integers(1, 4), data=st.data())
def test_any_world_size_resumes_on_the_remaining_samples(count, batch, seed, before, after, data):
    plans = ranks(count, batch, seed, before)
    position = data.draw(st.sampled_from([step.end for step in plans[0].steps(3)]))
    assert taken(ranks(count, batch + 1, seed, after), 3, position) == taken(plans, 3)[position:]


def test_every_sample_is_equally_likely_at_every_position():
    orders = np.array([Plan(11, 1, True).samples(epoch, np.arange(11)) for epoch in range(1500)])
    assert stats.chi2_contingency([np.bincount(column) for column in orders.T]).pvalue > 0.001


def test_seed_and_epoch_do_not_trade_places():
    assert taken([Plan(50, 5, True, 0)], 1) != taken([Plan(50, 5, True, 1)], 0)


def test_the_end_of_a_huge_epoch_needs_no_table():
    (step,) = Plan(10**12, 4, True).steps(0, 10**12 - 4)
    assert len(set(step.samples)) == 4 and max(step.samples) < 10**12
