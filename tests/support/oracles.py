"""Independent answers from scikit-learn and from ground truth, shared by the benchmarks and the tests."""

from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.svm import LinearSVC, LinearSVR
from torch import Tensor


def _running_means(clip: Tensor) -> NDArray[np.float64]:
    return clip.flatten(1).double().numpy().cumsum(0) / np.arange(1, len(clip) + 1)[:, None]


def rank_svm(clip: Tensor, delta: float = 1.0, **solver: Any) -> NDArray[np.float64]:
    """Eq. 2 of the TCDC paper for a clip (T, C, H, W), by LinearSVC."""
    means = _running_means(clip)
    later, earlier = np.tril_indices(len(clip), -1)
    differences = (means[later] - means[earlier]) / (10 * np.sqrt(means.shape[1]))
    signs = (-1) ** np.arange(len(differences))  # The solver needs two classes; the objective is unchanged.
    machine = LinearSVC(loss="hinge", C=delta, fit_intercept=False, random_state=0, **solver)
    return machine.fit(differences * signs[:, None], signs).coef_[0]


def rank_svr(clip: Tensor, delta: float = 1.0, **solver: Any) -> NDArray[np.float64]:
    """Fernando et al.'s rank pooling for a clip (T, C, H, W), by LinearSVR."""
    means = _running_means(clip)
    roots = np.sign(means) * np.sqrt(np.abs(means))
    machine = LinearSVR(loss="squared_epsilon_insensitive", C=delta, fit_intercept=False, random_state=0, **solver)
    return machine.fit(roots / np.linalg.norm(roots, axis=1, keepdims=True), np.arange(1, len(clip) + 1)).coef_


def cosine(a: Any, b: Any) -> float:
    a, b = (np.asarray(values, float).ravel() for values in (a, b))
    return float(a @ b / np.linalg.norm(a) / np.linalg.norm(b))


def _flow_scenes(folder: Path, first: str, second: str, flow: str) -> list[tuple[Tensor, Tensor, Tensor]]:
    scenes = []
    for scene in sorted(folder.iterdir()):
        a, b = (torch.from_numpy(cv2.imread(str(scene / name), 0))[None, None] for name in (first, second))
        truth = torch.from_numpy(cv2.readOpticalFlow(str(scene / flow))).permute(2, 0, 1)
        scenes.append((a, b, truth.where(truth.abs() < 1e9, torch.nan)))
    return scenes


def middlebury(folder: Path) -> list[tuple[Tensor, Tensor, Tensor]]:
    """Each scene's grey frames (1, 1, H, W) and true flow (2, H, W), which is NaN where unknown."""
    return _flow_scenes(folder, "frame10.png", "frame11.png", "flow10.flo")


def sintel(folder: Path) -> list[tuple[Tensor, Tensor, Tensor]]:
    """Likewise."""
    return _flow_scenes(folder, "first.png", "second.png", "flow.flo")


def endpoint_error(flow: Tensor, truth: Tensor) -> float:
    return (flow - truth).norm(dim=-3).nanmean().item()


def grey(frames: Tensor) -> list[NDArray[np.uint8]]:
    return [cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) for frame in frames.permute(0, 2, 3, 1).contiguous().numpy()]


def opencv_homographies(name: str, sources: list[NDArray[np.uint8]], target: NDArray[np.uint8]) -> NDArray[np.float64]:
    """From each grey source to the target, by "sift" (1,000) or "orb" (500), cross-checking and MAGSAC."""
    detector, norm = (cv2.SIFT_create(1000), cv2.NORM_L2) if name == "sift" else (cv2.ORB_create(500), cv2.NORM_HAMMING)
    target_points, target_descriptors = detector.detectAndCompute(target, None)
    matrices = np.tile(np.eye(3), (len(sources), 1, 1))
    for n, source in enumerate(sources):
        points, descriptors = detector.detectAndCompute(source, None)
        matches = cv2.BFMatcher(norm, True).match(descriptors, target_descriptors) if points and target_points else []
        if len(matches) >= 4:
            pairs = np.array([(points[m.queryIdx].pt, target_points[m.trainIdx].pt) for m in matches])
            found, _ = cv2.findHomography(pairs[:, 0], pairs[:, 1], cv2.USAC_MAGSAC, 3.0)
            matrices[n] = matrices[n] if found is None else found
    return matrices


def residual(sources: list[NDArray[np.uint8]], target: NDArray[np.uint8], matrices: Any) -> float:
    """The mean absolute grey difference over the overlap, after warping each source onto the target."""
    errors = []
    for source, matrix in zip(sources, np.asarray(matrices, float), strict=True):
        warped, inside = (
            cv2.warpPerspective(image, matrix, target.shape[::-1]) for image in (source, np.full_like(source, 255))
        )
        overlap = inside == 255
        errors.append(
            cv2.absdiff(warped, target)[overlap].mean() if overlap.any() else cv2.absdiff(source, target).mean()
        )
    return float(np.mean(errors))


def mean_residual(clips: Tensor, matrices: Any) -> float:
    """Over clips (B, T, 3, H, W) whose later frames `matrices` (B, T - 1, 3, 3) map onto their first."""
    return float(
        np.mean([residual(rest, first, m) for (first, *rest), m in zip(map(grey, clips), matrices, strict=True)])
    )


def corner_error(matrix: Any, truth: Any, size: tuple[int, int]) -> float:
    """The mean distance between where two homographies put the corners of a (height, width) frame."""
    corners = np.array([[[0, 0], [1, 0], [1, 1], [0, 1]]], float) * (size[1] - 1, size[0] - 1)
    a, b = (cv2.perspectiveTransform(corners, np.asarray(one, float)) for one in (matrix, truth))
    return float(np.linalg.norm(a - b, axis=-1).mean())
