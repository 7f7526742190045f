"""A run's model with its preprocessing, for use in Python."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import streamvid as sv
from train.engine.ranks import Ranks
from train.recipes import TestView
from train.scoring.ensemble import Ensemble
from train.scoring.predictions import video_files

Videos = sv.Dataset | str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


def _dataset(videos: Videos) -> sv.Dataset:
    if isinstance(videos, sv.Dataset):
        return videos
    paths = list(videos) if isinstance(videos, Iterable) and not isinstance(videos, str) else [videos]
    if not paths:
        raise sv.InputError("The list of videos is empty. Name at least one file or folder.")
    for path in paths:
        if not isinstance(path, str | os.PathLike):
            raise sv.InputError(f"videos must be files, folders or an sv.Dataset, not {type(path).__name__}.")
    return sv.Dataset.of_files(video_files(paths))


class Trained:
    """What `load` returns. Its methods take `videos`: a file, a folder, a list of these, or an `sv.Dataset`.

    A folder stands for the videos below it, sorted by path. `loader(folder).dataset.column("path")` names them.

    Attributes:
        network: The torch module, in evaluation mode. It maps a batch's `outputs` to log-probabilities, (B, classes)
            for each head, and `network.features(outputs)` gives what its last layer reads, (B, D).
        classes: Each head's class names. The heads are "class", or "verb", "noun" and "action".

    Example:
        >>> model = train.load("runs/finetune-small")  # doctest: +SKIP
        >>> model.classes["class"][model.predict("holiday.mp4")["class"][0].argmax()]  # doctest: +SKIP
        'swim'
    """

    def __init__(self, path: Path, device: torch.device) -> None:
        self._ensemble, self._device = Ensemble([path], Ranks(device)), device
        self.network = self._ensemble.models[0].eval()
        self.classes = {head: self._ensemble.class_names(head) for head in self.network.reported}

    def loader(self, videos: Videos, **options: Any) -> sv.Loader:
        """Batches of the videos as the network expects them, in one central view. `options` go to `sv.Loader`."""
        options = {"device": self._device, "workers": 0} | options
        return self._ensemble.checkpoints[0].recipe.loader(_dataset(videos), TestView(), **options)

    def predict(
        self, videos: Videos, *, clips: int | None = None, crops: int | None = None, workers: int | None = 0
    ) -> dict[str, Tensor]:
        """Each head's probabilities, (videos, classes) on the CPU, as `train.predict` prints them.

        Args:
            clips, crops: The views to average: places in time, and 1 or 5 in the frame. The default is the recipe's.
            workers: Decoding processes; None for one per core.

        Raises:
            ShardError, VideoError: A video is missing, or cannot be decoded.
        """
        return self._ensemble.probabilities(_dataset(videos), clips=clips, crops=crops, workers=workers)

    def export(self, video: Videos) -> torch.export.ExportedProgram:
        """The network through `torch.export`, for any batch size. `video` gives an example of its input.

        The program takes and returns the same dictionaries as `network`, and runs without streamvid or timm.
        """
        with self.loader(video, rank=0, world_size=1) as loader:
            example = {name: torch.cat([output[:1]] * 2) for name, output in next(iter(loader)).outputs.items()}
        sizes = {name: {0: torch.export.Dim.DYNAMIC} for name in example}
        return torch.export.export(self.network.for_export(), (example,), dynamic_shapes=(sizes,))


def load(run: str | os.PathLike[str], *, device: str | torch.device = "auto") -> Trained:
    """Open a checkpoint with its preprocessing. It needs no network and no other file.

    Args:
        run: A checkpoint, or a run's folder for its best.pt.
        device: Where it runs. "auto" is the accelerator if there is one.

    Raises:
        StateError: The checkpoint is missing, damaged, or of a newer format.

    Example:
        >>> train.load("runs/finetune-small").predict(["a.mp4", "b.mp4"])["class"].shape  # doctest: +SKIP
        torch.Size([2, 9])
    """
    if not isinstance(run, str | os.PathLike):
        raise sv.InputError(f"load takes the path of a checkpoint or of a run's folder, not {type(run).__name__}.")
    return Trained(Path(run), sv.resolve_device(device))
