import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.cluster import KMeans

from streamvid import ops
from streamvid.ops import clustering


def inertia(points, edges):
    return sum(((part - part.mean(0)) ** 2).sum() for part in np.split(points, edges))


@given(st.integers(0, 999), st.integers(1, 4), st.integers(1, 2), st.integers(0, 5))
def test_no_contiguous_split_is_better(seed, k, least, spare):
    length = k * least + spare
    points = np.random.default_rng(seed).normal(size=(length, 3))
    allowed = [
        cuts for cuts in itertools.combinations(range(1, length), k - 1) if min(np.diff([0, *cuts, length])) >= least
    ]
    found = ops.kmeans(torch.tensor(points)[None], k, min_size=least)
    assert found.inertia.item() == pytest.approx(min(inertia(points, cuts) for cuts in allowed), rel=1e-5, abs=1e-9)
    assert found.edges.diff().min() >= least and torch.equal(
        found.labels[0], torch.arange(k).repeat_interleave(found.edges[0].diff())
    )


def test_equals_scikit_learn_where_its_clusters_are_contiguous(monkeypatch):
    monkeypatch.setattr(clustering, "_CPU_BLOCK", 999)  # Several blocks.
    rng = np.random.default_rng(0)
    points = np.stack([np.repeat(10 * np.eye(4), sizes, 0) for sizes in [(5, 40, 7, 8), (15,) * 4]])
    points += rng.normal(size=points.shape)
    found = ops.kmeans(torch.tensor(points), 4)
    for row, one in enumerate(points):
        theirs = KMeans(4, n_init=10, random_state=0).fit(one)
        assert found.inertia[row].item() == pytest.approx(theirs.inertia_, rel=1e-5)
        assert np.allclose(found.centres[row, found.labels[row]], theirs.cluster_centers_[theirs.labels_], atol=1e-5)


def test_identical_points_still_give_every_cluster():
    assert ops.kmeans(torch.ones(1, 9, 2), 4).edges.diff().min() >= 1
