"""`sv.ops` beside OpenCV, Kornia and scikit-learn, on one core."""

import functools
import itertools
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import cv2
import numpy as np
import torch
from sklearn.cluster import KMeans
from torch import Tensor

import streamvid as sv
from benchmarks.inputs import Inputs, frames_of
from benchmarks.measure import Row, race
from streamvid import ops
from streamvid.outputs.chunks import path_points
from tests.support import oracles


def _tuned_dual_tvl1() -> Any:
    return cv2.optflow.DualTVL1OpticalFlow_create(
        nscales=5, warps=3, innnerIterations=20, outerIterations=1, scaleStep=0.5, medianFiltering=3
    )


FLOW_PEERS: dict[str, tuple[Callable[[], Any], float | None]] = {
    "OpenCV DualTVL1, defaults": (lambda: cv2.optflow.createOptFlow_DualTVL1(), 100),
    "OpenCV DualTVL1, tuned": (_tuned_dual_tvl1, 25),
    "OpenCV DIS, medium": (lambda: cv2.DISOpticalFlow_create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM), 2),
}


def opencv_flows(make: Callable[[], Any], first: Tensor, second: Tensor) -> Tensor:
    solver, pairs = make(), [oracles.grey(frames.expand(-1, 3, -1, -1)) for frames in (first, second)]
    return torch.from_numpy(np.stack([solver.calc(a, b, None) for a, b in zip(*pairs, strict=True)])).permute(
        0, 3, 1, 2
    )


def flow(inputs: Inputs) -> Iterator[Row]:
    first, second = inputs.action_frames(18, 2).unbind(1)
    scenes = oracles.middlebury(folder) if (folder := inputs.real("middlebury")) else []

    def error(method: Callable[[Tensor, Tensor], Tensor]) -> float:
        return float(np.mean([oracles.endpoint_error(method(a, b)[0], truth) for a, b, truth in scenes]))

    for name, (make, target) in FLOW_PEERS.items():
        peer = functools.partial(opencv_flows, make)
        rates = race(
            {"ours": (18, lambda: ops.tvl1(first, second)), name: (18, functools.partial(peer, first, second))}, 3
        )
        note = f"the two differ by {oracles.endpoint_error(ops.tvl1(first, second), peer(first, second)):.2f} px"
        note += f"; Middlebury error {error(ops.tvl1):.3f} px against {error(peer):.3f}" if scenes else ""
        yield Row("TV-L1, pairs at 112x112", rates["ours"], name, rates[name], target, note)


def rank(inputs: Inputs) -> Iterator[Row]:
    clips = inputs.action_frames(16, 7)
    for method, peer, solve in ("ranksvm", "LinearSVC", oracles.rank_svm), ("svr", "LinearSVR", oracles.rank_svr):
        ours, theirs = functools.partial(ops.rank_pool, clips, method), functools.partial(_each, solve, clips)
        with warnings.catch_warnings(action="ignore"):
            rates = race({"ours": (16, ours), peer: (16, theirs)}, 3)
            worst = min(map(oracles.cosine, ours(), theirs()))
        yield Row(
            f"Rank pooling `{method}`, 7 frames at 112x112",
            rates["ours"],
            f"scikit-learn {peer}",
            rates[peer],
            20,
            f"least cosine {worst:.4f}",
        )


def _each(function: Callable[[Any], Any], items: Any) -> list[Any]:
    return [function(item) for item in items]


def homographies(inputs: Inputs) -> Iterator[Row]:
    def ours(clips: Tensor) -> Any:
        return ops.estimate_homographies(clips[:, 1:].flatten(0, 1), clips[:, [0] * 6].flatten(0, 1))[0].unflatten(
            0, (-1, 6)
        )

    def opencv(name: str, clips: Tensor) -> Any:
        return [oracles.opencv_homographies(name, sources, target) for target, *sources in map(oracles.grey, clips)]

    def residual(method: Callable[[Tensor], Any], clips: Tensor) -> str:
        return f"{oracles.mean_residual(clips, method(clips)):.2f}"

    methods: dict[str, Any] = {"ours": ours} | {name: functools.partial(opencv, name) for name in ("orb", "sift")}
    near, far = inputs.head_camera_frames(1), inputs.head_camera_frames(8)
    residuals = {name: f"{residual(method, near)} and {residual(method, far)}" for name, method in methods.items()}
    rates = race({name: (6 * len(near), functools.partial(method, near)) for name, method in methods.items()}, 3)
    for name, target in ("orb", 2), ("sift", None):
        note = f"residual on near and far frames {residuals['ours']}, against {residuals[name]}"
        yield Row(
            "Homographies, frames at 456x256",
            rates["ours"],
            f"OpenCV {name.upper()} with MAGSAC",
            rates[name],
            target,
            note,
        )


def camera_paths(inputs: Inputs, length: int = 120) -> Tensor:
    """Each head-camera clip's (x, y, t) points, as EgoChunks clusters them."""
    paths = [ops.camera_path(frames_of(path, sv.Clip(length), 256)[None])[0] for path in inputs.head_camera_files]
    return path_points(torch.cat(paths), torch.arange(length).expand(len(paths), -1), 456)


def _sklearn_inertia(points: Any) -> float:
    return KMeans(4, n_init=10, random_state=0).fit(points).inertia_


def kmeans(inputs: Inputs) -> Iterator[Row]:
    paths = camera_paths(inputs)
    points = paths[torch.arange(32) % len(paths)]
    theirs = functools.partial(_each, _sklearn_inertia, points.numpy())
    rates = race({"ours": (32, lambda: ops.kmeans(points, 4)), "theirs": (32, theirs)})
    ratios = (ops.kmeans(points, 4).inertia.numpy() / theirs())[: len(paths)]
    note = f"inertia over theirs: median {np.median(ratios):.3f}, worst {ratios.max():.3f}; "
    note += f"{(ratios <= 1.01).sum()} of {len(paths)} paths within 1%"
    yield Row("KMeans, 32 paths of 120 points", rates["ours"], "scikit-learn, 10 starts", rates["theirs"], 20, note)


def warp(inputs: Inputs) -> Iterator[Row]:
    from kornia.geometry import warp_perspective

    clips = inputs.head_camera_frames(1)
    frames = clips[:, 1:].flatten(0, 1)
    crop = torch.tensor([[1, 0, -116], [0, 1, -16], [0, 0, 1.0]])
    matrices = crop @ ops.estimate_homographies(frames, clips[:, [0] * 6].flatten(0, 1))[0]
    work: dict[str, Callable[[], Any]] = {
        "ours": lambda: ops.warp(frames, matrices, size=(224, 224)),
        "OpenCV": functools.partial(_opencv_warps, _packed(frames), matrices, (224, 224)),
        "Kornia": lambda: warp_perspective(frames.float(), matrices, (224, 224)).round().byte(),
    }
    rates, ours = race({name: (len(frames), call) for name, call in work.items()}), work["ours"]().float()
    results = {"OpenCV": torch.from_numpy(np.stack(work["OpenCV"]())).permute(0, 3, 1, 2), "Kornia": work["Kornia"]()}
    for name, target in ("OpenCV", 1), ("Kornia", 4):
        note = f"mean difference {(ours - results[name]).abs().mean():.3f} levels"
        yield Row("Warp, uint8 frames to 224x224", rates["ours"], name, rates[name], target, note)


def _versus(work: str, ours: tuple[int, Any], peer: str, theirs: tuple[int, Any], rounds: int) -> Row:
    rates = race({"ours": ours, peer: theirs}, rounds)
    return Row(work, rates["ours"], peer, rates[peer])


def _orb_pairs(first: Tensor, second: Tensor) -> None:
    for source, target in zip(oracles.grey(first), oracles.grey(second), strict=True):
        oracles.opencv_homographies("orb", [source], target)


def _opencv_warps(packed: Any, matrices: Tensor, size: tuple[int, int]) -> list[Any]:
    return [cv2.warpPerspective(a, m, size[::-1]) for a, m in zip(packed, matrices.numpy(), strict=True)]


def _packed(frames: Tensor) -> Any:
    """OpenCV's own layout, prepared outside the timing."""
    return frames.permute(0, 2, 3, 1).contiguous().numpy()


def op_sizes(inputs: Inputs) -> Iterator[Row]:
    call = functools.partial
    for count, size in (1, (112, 112)), (128, (64, 64)), (4, (256, 340)), (1, (1080, 1920)):
        clips = inputs.action_frames(min(count, 16), 7, size)[torch.arange(count) % 16]
        first, second, few = clips[:, 0].contiguous(), clips[:, 6].contiguous(), min(count, 8)
        matrices = ops.estimate_homographies(first, second)[0]
        batch, rounds = f"batch of {count} at {size[1]}x{size[0]}", 3 if size[0] < 1000 else 1
        flows = call(opencv_flows, _tuned_dual_tvl1, first[:few], second[:few])
        yield _versus(
            f"TV-L1, {batch}", (count, call(ops.tvl1, first, second)), "OpenCV DualTVL1, tuned", (few, flows), rounds
        )
        pooled = call(ops.rank_pool, clips, "svr"), call(_each, oracles.rank_svr, clips[:few])
        yield _versus(f"Rank pooling `svr`, {batch}", (count, pooled[0]), "scikit-learn", (few, pooled[1]), rounds)
        fits = count, call(ops.estimate_homographies, first, second)
        if min(size) < 200:  # ORB's borders leave it no keypoints to work on.
            yield Row(f"Homographies, {batch}", race({"": fits}, 3)[""])
        else:
            yield _versus(f"Homographies, {batch}", fits, "OpenCV ORB", (count, call(_orb_pairs, first, second)), 3)
        warps = call(ops.warp, first, matrices), call(_opencv_warps, _packed(first), matrices, size)
        yield _versus(f"Warp, {batch}", (count, warps[0]), "OpenCV", (count, warps[1]), 3)
    for size, (degrees, scale) in itertools.product([(112, 112), (1080, 1920)], [(2, 1.03), (10, 1.1), (0, 0.6)]):
        frame, turn = (
            inputs.action_frames(1, 1, size)[0],
            cv2.getRotationMatrix2D((size[1] / 2, size[0] / 2), degrees, scale),
        )
        matrix = torch.tensor([[*turn.tolist(), [0, 0, 1]]])
        warps = call(ops.warp, frame, matrix), call(_opencv_warps, _packed(frame), matrix, size)
        work = f"Warp, one frame at {size[1]}x{size[0]}, turned by {degrees}° and scaled by {scale}"
        yield _versus(work, (1, warps[0]), "OpenCV", (1, warps[1]), 3)
    for count, length in (1, 120), (128, 8), (4, 2000):
        points = torch.randn(count, length, 3, generator=torch.Generator().manual_seed(0)).cumsum(1)
        theirs = count, call(_each, _sklearn_inertia, points.numpy())
        work = f"KMeans, batch of {count} random walks of {length:,} points"
        yield _versus(work, (count, call(ops.kmeans, points, 4)), "scikit-learn, 10 starts", theirs, 3)
