"""The checkpoint format: plain values and tensors, so that loading one runs no code."""

import dataclasses
import pickle
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

import streamvid as sv
from streamvid.storage import replacing
from train.engine.run_folder import RunFolder
from train.models.classifier import Classifier
from train.recipes import Recipe, presets_of

VERSION = 2


@dataclass
class Checkpoint:
    recipe: Recipe
    classes: dict[str, list[str]]
    actions: list[list[int]]  # (verb, noun, count) for each pair in the training split.
    fold: int
    weights: dict[str, torch.Tensor]
    progress: dict[str, Any] | None = None  # What resuming needs. Only `last.pt` has it.
    trained_on: torch.Tensor | None = None  # The sorted content ids of its training videos. Format 1 has none.
    pretrained_on: str = ""  # "images" or "videos", if its first weights had learned from other data.
    with_val: bool = False  # Whether it trains on the split val too.
    balance: bool = False  # Whether its classes are drawn equally often.
    listed: str = ""  # With a list, a hash of the rows and labels that it gave.
    untrained: dict[str, list[str]] = dataclasses.field(default_factory=dict)  # Classes known to have had no video.

    def having_seen(self, contents: NDArray[np.int64]) -> "Checkpoint":
        """This checkpoint, knowing that it is also trained on videos of these content ids."""
        known = np.zeros(0, np.int64) if self.trained_on is None else self.trained_on.numpy()
        return dataclasses.replace(self, trained_on=torch.from_numpy(np.union1d(known, contents)))

    def save(self, path: Path) -> None:
        """Replace `path` in one step, once the new file is on disk."""
        fields = {**vars(self), "recipe": {"name": self.recipe.name, **dataclasses.asdict(self.recipe)}}
        fields["model"] = fields.pop("weights")
        try:
            with replacing(path) as file:
                torch.save({"version": VERSION, **fields}, file)
        except (OSError, RuntimeError) as error:
            # After a failed write, torch raises an error of its own. So it does, at any moment, when a worker dies.
            if not isinstance(cause := error if isinstance(error, OSError) else error.__context__, OSError):
                raise
            raise sv.StateError(f"{path} could not be written, and is as it was: {cause.strerror}.") from None

    @classmethod
    def load(cls, path: Path) -> "Checkpoint":
        """A run's folder stands for its best checkpoint."""
        path = RunFolder(path).best if path.is_dir() else path
        if not path.is_file():
            raise sv.StateError(f"{path} does not exist. Name a checkpoint, or the folder of a run.")
        try:
            with zipfile.ZipFile(path) as archive:  # torch.load does not check the archive's checksums.
                if archive.testzip() is not None:
                    raise zipfile.BadZipFile
            fields = dict(torch.load(path, map_location="cpu", weights_only=True))
            if (version := fields.pop("version")) > VERSION:
                raise sv.StateError(
                    f"{path} has checkpoint format {version}, and this streamvid reads up to {VERSION}. Upgrade it."
                )
            recipe = dict(fields.pop("recipe"))
            kind = type(next(iter(presets_of(recipe.pop("name")).values())))
            return cls(kind(**recipe), weights=fields.pop("model"), **fields)
        except sv.InputError as error:
            raise sv.StateError(f"{path} cannot be used. {error}") from None
        except (zipfile.BadZipFile, pickle.UnpicklingError, RuntimeError, KeyError, TypeError, ValueError, EOFError):
            raise sv.StateError(f"{path} is damaged, or is not a streamvid checkpoint.") from None

    def model(self, device: torch.device) -> Classifier:
        model = self.recipe.model(self.classes, self.actions)
        try:
            model.load_state_dict(self.weights)
        except RuntimeError:
            raise sv.StateError("The checkpoint's weights do not fit the model of its recipe.") from None
        return model.placed(device)

    def require_classes(self, data: sv.Dataset, path: Path) -> None:
        """Raise unless the shards number their classes as this checkpoint does. Unlabelled shards pass.

        Other programs' shards list no classes, so those that lack the highest ones seem to have fewer.
        """
        theirs = {
            label: ours if (ours := self.classes.get(label, []))[: len(names)] == names else names
            for label, names in data.label_classes.items()
        }
        if theirs:
            require_same_classes(self.classes, str(path), theirs, "the shards")


def require_same_classes(
    ours: dict[str, list[str]], our_name: str, theirs: dict[str, list[str]], their_name: str
) -> None:
    for label in sorted(ours.keys() | theirs.keys()):
        a, b = ours.get(label, []), theirs.get(label, [])
        if a != b:
            differing = [(number, x, y) for number, (x, y) in enumerate(zip(a, b, strict=False)) if x != y]
            detail = (
                "number {} is {!r} against {!r}".format(*differing[0])
                if len(a) == len(b)
                else f"{len(a)} against {len(b)}"
            )
            raise sv.StateError(
                f"{our_name} and {their_name} have different classes for the label {label!r}: {detail}."
            )
