import argparse

import cv2
import numpy as np
import pytest
import torch

from streamvid import ops
from streamvid.ops.motion.features.d2net import _trunk
from tests.support import oracles
from tests.support.videos import scene

SIZE = (256, 456)


def tensor(image):
    return torch.from_numpy(image).permute(2, 0, 1)[None]


def moved(seed, size=SIZE, degrees=3, zoom=1.03, intruder=False):
    """A frame, the next one after a known camera motion, and that motion."""
    rng, (height, width) = np.random.default_rng(seed), size
    corners = np.float32([[0, 0], [width, 0], [width, height], [0, height]])
    tilt = cv2.getPerspectiveTransform(corners, corners + rng.uniform(-0.02, 0.02, (4, 2)).astype("f4") * height)
    truth = np.vstack([cv2.getRotationMatrix2D((width / 2, height / 2), degrees, zoom), [0, 0, 1]]) @ tilt
    first = scene(height, width, seed)
    second = cv2.warpPerspective(first, truth, (width, height), borderMode=cv2.BORDER_REFLECT)
    if intruder:  # A third of the frame, moving its own way.
        first[40:220, 60:280] = second[55:235, 85:305] = scene(180, 220, seed + 100)
    return tensor(first), tensor(second), truth


@pytest.mark.parametrize("seed", range(6))
def test_recovers_camera_motion_past_a_large_moving_object(seed):
    first, second, truth = moved(seed, intruder=True)
    matrices, ok = ops.estimate_homographies(first, second)
    assert ok.all() and oracles.corner_error(matrices[0], truth, SIZE) < 0.5


@pytest.mark.parametrize(("size", "degrees"), [((64, 64), 2), ((113, 171), -5), ((256, 456), 90), ((720, 1280), 10)])
def test_other_sizes_and_large_turns(size, degrees):
    first, second, truth = moved(0, size, degrees)
    assert oracles.corner_error(ops.estimate_homographies(first, second)[0][0], truth, size) < 0.5


@pytest.mark.parametrize("features", ["sift", "orb"])
def test_opencvs_features_by_name(features):
    first, second, truth = moved(1)
    matrices, ok = ops.estimate_homographies(
        torch.cat([first, first * 0]), torch.cat([second, second]), features=features
    )
    assert ok.tolist() == [True, False] and oracles.corner_error(matrices[0], truth, SIZE) < 1


@pytest.mark.parametrize("gap", [1, 8])
def test_the_residual_on_real_clips_is_within_five_percent_of_sifts(head_camera_clips, gap):
    ours, sift = [], []
    for clip in head_camera_clips:
        frames = clip[: 6 * gap + 1 : gap]
        target, *sources = oracles.grey(frames)
        ours.append(oracles.residual(sources, target, ops.estimate_homographies(frames[1:], frames[[0] * 6])[0]))
        sift.append(oracles.residual(sources, target, oracles.opencv_homographies("sift", sources, target)))
    assert np.mean(ours) <= 1.05 * np.mean(sift)


def test_cuts_between_real_kitchens_are_flagged(head_camera_clips):
    frames = torch.stack([clip[0] for clip in head_camera_clips])
    pairs = [(a, b) for a in range(10) for b in range(10) if a != b]
    assert not ops.homographies_between(frames[None], pairs).ok.any()


def test_blank_blurred_cut_and_tiny_frames_give_the_identity():
    sharp = scene(*SIZE)
    others = [
        np.zeros_like(sharp),
        np.full_like(sharp, 200),
        cv2.GaussianBlur(sharp, (0, 0), 25),
        scene(*SIZE, seed=1),
        sharp[:, ::-1].copy(),
    ]
    first, second = torch.cat([tensor(image) for image in others]), tensor(sharp).expand(5, -1, -1, -1)
    for pair in (
        (first, second),
        (second, first),
        (first[:3], first[:3]),
        (second[..., :5, :7],) * 2,
        (second[..., :12, :12],) * 2,
    ):
        matrices, ok = ops.estimate_homographies(*pair)
        assert not ok.any() and torch.equal(matrices, torch.eye(3).expand_as(matrices))
    assert ops.estimate_homographies(first[:0], second[:0])[0].shape == (0, 3, 3)


def test_a_pair_depends_neither_on_its_batch_nor_on_autocast():
    first, second, _ = zip(*(moved(seed, (96, 128)) for seed in range(5)), strict=True)
    together, _ = ops.estimate_homographies(torch.cat(first), torch.cat(second))
    with torch.autocast("cpu", torch.bfloat16):
        alone = torch.cat([ops.estimate_homographies(*pair)[0] for pair in zip(first, second, strict=True)])
    torch.testing.assert_close(together, alone)


def test_ransac_reports_the_share_of_inliers():
    rng, truth = np.random.default_rng(0), moved(0)[2]
    source = rng.uniform(0, 255, (1, 200, 2))
    target = np.where(
        np.arange(200)[:, None] % 5 < 2, cv2.perspectiveTransform(source, truth), rng.uniform(0, 255, source.shape)
    )
    fit = ops.fit_homographies(
        ops.Matches(torch.tensor(source).float(), torch.tensor(target).float(), torch.ones(1, 200).bool()), SIZE
    )
    assert (
        fit.inlier_share.item() == pytest.approx(0.4, abs=0.01)
        and oracles.corner_error(fit.matrices[0], truth, SIZE) < 0.05
    )


def test_matches_are_opencvs_cross_checked_matches():
    a, b = (ops.detect_features(frame) for frame in moved(2, (96, 128))[:2])
    # Ours compares products, so the oracle gets an extra element that makes all lengths equal.
    pad = [
        torch.cat([d, (3e5 - d.square().sum(1, True)).sqrt() * torch.eye(2)[i]], 1).numpy()
        for i, d in enumerate((a.descriptors[0], b.descriptors[0]))
    ]
    expected = {
        (*a.points[0, m.queryIdx].tolist(), *b.points[0, m.trainIdx].tolist())
        for m in cv2.BFMatcher(cv2.NORM_L2, True).match(*pad)
    }
    expected.discard((0, 0, 0, 0))  # Two unused slots.
    found = ops.match_features(a, b)
    assert set(map(tuple, torch.cat(found[:2], 2)[found.valid].tolist())) == expected and len(expected) > 50


@pytest.mark.parametrize("size", [(13, 12), (61, 99), (161, 203)])
def test_the_cuda_path_equals_the_cpu(with_cuda_kernels, size):
    first, second, _ = moved(3, size)
    ours, theirs = ops.detect_features(first), with_cuda_kernels(ops.detect_features, first)
    assert (ours.points - theirs.points).abs().amax(2).lt(0.01).float().mean() > 0.99
    assert (ours.descriptors - theirs.descriptors).abs().amax(2).le(1).float().mean() > 0.99
    other = ops.detect_features(second)
    expected, found = ops.match_features(ours, other), with_cuda_kernels(ops.match_features, ours, other)
    assert torch.equal(expected.valid, found.valid) and torch.equal(
        expected.target[found.valid], found.target[found.valid]
    )
    (a, a_ok), (b, b_ok) = (
        ops.estimate_homographies(first, second),
        with_cuda_kernels(ops.estimate_homographies, first, second),
    )
    assert a_ok == b_ok and oracles.corner_error(a[0], b[0], size) < 0.02


@pytest.mark.parametrize(("sources", "targets", "size"), [(1, 1, 1), (130, 257, 33), (129, 5, 128)])
def test_cuda_matching_takes_any_features_and_breaks_ties_as_the_cpu(with_cuda_kernels, sources, targets, size):
    generator = torch.Generator().manual_seed(0)
    words = torch.randint(-40, 41, (60, size), generator=generator) * (torch.arange(60) % 9 > 0)[:, None]

    def features(slots):  # With repeats and unused slots, and not in float32.
        points = torch.rand(2, slots, 2, generator=generator)
        return ops.Features(points, words[torch.randint(60, (2, slots), generator=generator)].double())

    pair = features(sources), features(targets)
    expected, found = ops.match_features(*pair), with_cuda_kernels(ops.match_features, *pair)
    assert torch.equal(expected.valid, found.valid) and (size == 1 or found.valid.any())
    for ours, theirs in zip(found[:2], expected[:2], strict=True):
        assert torch.equal(ours[found.valid], theirs[found.valid])


@pytest.mark.parametrize("slots", [1, 45, 500])
def test_cuda_ransac_equals_the_cpu_on_good_mirrored_empty_and_broken_matches(with_cuda_kernels, slots):
    rng, truth = np.random.default_rng(0), moved(0)[2]
    source = rng.uniform(0, 255, (6, slots, 2))
    target = cv2.perspectiveTransform(source, truth) + rng.normal(0, 0.1, source.shape)
    target[:, ::3] = rng.uniform(0, 255, target[:, ::3].shape)
    target[1, :, 0], target[2], source[3], target[4, 30:] = 455 - target[1, :, 0], np.nan, 7, np.nan
    valid = torch.arange(slots) < torch.tensor([slots] * 4 + [30, 0])[:, None]
    matches = ops.Matches(torch.tensor(source), torch.tensor(target), valid)
    expected, found = ops.fit_homographies(matches, SIZE), with_cuda_kernels(ops.fit_homographies, matches, SIZE)
    assert found.ok.tolist() == expected.ok.tolist() == [slots > 1, False, False, False, slots > 1, False]
    assert torch.equal(found.inlier_share[found.ok], expected.inlier_share[found.ok])
    for ours, theirs, ok in zip(found.matrices, expected.matrices, found.ok, strict=True):
        assert oracles.corner_error(ours, theirs, SIZE) < 0.01
        assert oracles.corner_error(ours, truth if ok else np.eye(3), SIZE) < 1


def test_features_and_matches_of_the_wrong_shape_are_refused():
    with pytest.raises(ValueError, match="Features must be"):
        ops.match_features(*[ops.Features(torch.zeros(1, 5, 2), torch.zeros(1, 6, 8))] * 2)
    with pytest.raises(ValueError, match="Matches must be"):
        ops.fit_homographies(ops.Matches(torch.zeros(1, 5, 2), torch.zeros(1, 5, 2), torch.ones(1, 6).bool()), SIZE)


def test_the_camera_path_follows_a_pan_far_out_of_the_first_view():
    wall = tensor(scene(140, 700))
    path, ok = ops.camera_path(
        torch.stack([wall[..., 2 * t : 2 * t + 96, 30 * t : 30 * t + 128] for t in range(18)], 1)
    )
    assert ok.all()
    torch.testing.assert_close(path[0], torch.arange(18.0)[:, None] * torch.tensor([30, 2]), atol=1, rtol=0)


@pytest.fixture(scope="module")
def trunk_weights():
    torch.manual_seed(0)
    return {
        key: torch.nn.init.kaiming_normal_(value) if value.ndim > 1 else value * 0
        for key, value in _trunk().state_dict().items()
    }


@pytest.mark.parametrize("prefix", ["features.", "dense_feature_extraction.model."])
def test_d2net_reads_both_layouts_and_tracks_a_shift(tmp_path, trunk_weights, prefix):
    weights = {prefix + key: value for key, value in trunk_weights.items()}
    torch.save({"model": weights} if "dense" in prefix else weights, tmp_path / "weights.pth")
    wall = tensor(scene(200, 264))
    matrices, ok = ops.estimate_homographies(
        wall[..., :192, :256], wall[..., 4:196, 8:], features=ops.D2Net(tmp_path / "weights.pth")
    )
    assert ok.all() and oracles.corner_error(matrices[0], [[1, 0, -8], [0, 1, -4], [0, 0, 1]], (192, 256)) < 1


def test_d2net_finds_a_peak_between_cells_and_ignores_a_ridge(tmp_path, trunk_weights):
    torch.save({f"features.{key}": value for key, value in trunk_weights.items()}, tmp_path / "weights.pth")
    y, x = torch.meshgrid(torch.arange(12.0), torch.arange(20.0), indexing="ij")
    maps = torch.stack([9 - (x - 4.3) ** 2 - (y - 6.8) ** 2, 9 - (x - 14) ** 2 - 0.05 * (y - 5) ** 2]).relu()[None]
    found = ops.D2Net(tmp_path / "weights.pth").keypoints(maps)
    torch.testing.assert_close(found.points[found.descriptors.any(2)], 4 * torch.tensor([[4.3, 6.8]]) + 1.5)


def test_d2net_runs_under_fp32_precision_and_leaves_it_alone(tmp_path, trunk_weights):
    torch.save({f"features.{key}": value for key, value in trunk_weights.items()}, tmp_path / "weights.pth")
    network, frame = ops.D2Net(tmp_path / "weights.pth"), tensor(scene(48, 64))
    expected = network(frame)
    torch.backends.fp32_precision = "ieee"
    try:
        before = torch.backends.cudnn.conv.fp32_precision  # A library in an earlier test may have pinned it.
        torch.testing.assert_close(network(frame), expected)
        assert (torch.backends.fp32_precision, torch.backends.cudnn.conv.fp32_precision) == ("ieee", before)
    finally:
        torch.backends.fp32_precision = "none"
    assert torch.backends.cudnn.allow_tf32


def test_d2net_reads_a_checkpoint_of_the_authors_training_script(tmp_path, trunk_weights):
    weights = {f"dense_feature_extraction.model.{key}": value for key, value in trunk_weights.items()}
    saved = {"args": argparse.Namespace(lr=1e-3), "model": weights, "train_loss_history": [np.mean([1.0, 2.0])]}
    torch.save(saved, tmp_path / "d2.01.pth", _use_new_zipfile_serialization=False)
    torch.testing.assert_close(ops.D2Net(tmp_path / "d2.01.pth").trunk.state_dict(), trunk_weights)
    torch.save(saved | {"args": argparse.Namespace(run=print)}, tmp_path / "code.pth")
    with pytest.raises(ValueError, match="not a file of weights"):
        ops.D2Net(tmp_path / "code.pth")


def test_d2net_names_a_file_that_is_not_weights(tmp_path):
    (tmp_path / "bad.pth").write_text("no")
    with pytest.raises(ValueError, match=r"bad\.pth is damaged"):
        ops.D2Net(tmp_path / "bad.pth")
