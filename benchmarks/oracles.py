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


def middlebury(folder: Path) -> list[tuple[Tensor, Tensor, Tensor]]:
    """Each scene's grey frames (1, 1, H, W) and true flow (2, H, W), which is NaN where unknown."""
    scenes = []
    for scene in sorted(folder.iterdir()):
        first, second = (torch.from_numpy(cv2.imread(str(scene / f"frame{n}.png"), 0))[None, None] for n in (10, 11))
        truth = torch.from_numpy(cv2.readOpticalFlow(str(scene / "flow10.flo"))).permute(2, 0, 1)
        scenes.append((first, second, truth.where(truth.abs() < 1e9, torch.nan)))
    return scenes


def endpoint_error(flow: Tensor, truth: Tensor) -> float:
    return (flow - truth).norm(dim=-3).nanmean().item()
