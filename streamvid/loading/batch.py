"""What a loader yields."""

import dataclasses
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from streamvid.errors import InputKeyError
from streamvid.loading.fields import Fields

if TYPE_CHECKING:
    from PIL.Image import Image

IGNORED = -100  # The target that torch's losses leave out.


def _described(value: object) -> str:
    if not isinstance(value, Tensor):
        return type(value).__name__
    return f"{str(value.dtype).removeprefix('torch.')}{list(value.shape)}"


@dataclass(eq=False, repr=False)
class Batch:
    """`batch[name]` is an output. Outputs, `labels`, `valid`, `mask`, `matrices` and the numbers among `fields` are on
    the loader's device, and the rest on the host. With views, all that has an entry for each clip starts (B, V).

    `model(**batch)` passes the outputs by the names that you gave them and, if the videos have any, `labels`. That
    is `batch["labels"]`: the class numbers of the one label, or a dict for several, with -100 where a sample has no
    label or is not valid. torch's losses leave those out.

    Raises:
        InputKeyError: There is no such output or field.

    Example:
        >>> loader = sv.Loader(sv.Dataset("shards"), sv.Clip(4), batch_size=2, size=(32, 32), device="cpu", workers=0)
        >>> next(iter(loader))
        Batch(2 samples on cpu; rgb: uint8[2, 4, 3, 32, 32]; labels: class: int64[2])
    """

    outputs: dict[str, Tensor]
    labels: dict[str, Tensor]  # int64 (B,) for each label; -1 where a video has none.
    valid: Tensor  # bool (B,); False for a stand-in for a bad video, or a repeat that fills a rank's last batch.
    sources: list[str]  # Each video's path below the packed folder.
    indices: Tensor  # int64 (B,): numbers in the dataset.
    frame_indices: Tensor  # int64 (B, T), from the video's start; -1 pads the shorter videos of EveryFrame.
    timestamps: Tensor  # float64 (B, T), in seconds; NaN pads.
    mask: Tensor  # bool (B, T); False where a frame only pads a short video.
    matrices: Tensor  # float32 (B, 3, 3): from upright stored pixels (x, y, 1) to the outputs'. Centres are integers.
    fields: Fields  # Numbers as a tensor (B,), with NaN for a missing one; anything else as a list, with None.

    def _is_extra(self, name: str) -> bool:
        """Whether an output came along with another, as `chunks.ok` does."""
        return str(name).rpartition(".")[0] in self.outputs

    def keys(self) -> list[str]:
        """The names that `**batch` passes."""
        names = [name for name in self.outputs if not self._is_extra(name)]
        return [*names, "labels"] if self.labels and "labels" not in names else names

    def __getitem__(self, name: str) -> Any:
        if isinstance(name, str) and name in self.outputs:
            return self.outputs[name]
        if isinstance(name, str) and name == "labels" and self.labels:
            targets = {label: known.where(self.valid & (known >= 0), IGNORED) for label, known in self.labels.items()}
            return targets if len(targets) > 1 else targets.popitem()[1]
        fault = f"has no output {name!r}" if isinstance(name, str) else "is no tuple, and is read as batch[name]"
        raise InputKeyError(f"The batch {fault}. Its outputs: {', '.join(self.outputs)}. Class numbers are in .labels.")

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401

    def __contains__(self, name: str) -> bool:
        return name in self.outputs or (name == "labels" and bool(self.labels))

    def __len__(self) -> int:
        return len(self.sources)

    def __repr__(self) -> str:
        outputs, labels = (
            ", ".join(f"{name}: {_described(value)}" for name, value in tensors.items())
            for tensors in (self.outputs, self.labels)
        )
        return f"Batch({len(self)} samples on {self.valid.device}; {outputs}; labels: {labels or 'none'})"

    def to(self, *args: Any, **options: Any) -> "Batch":
        """A batch with all that is on the loader's device moved. The arguments are those of `Tensor.to`.

        A dtype applies only to the uint8 and float outputs that you named. Labels, counts and flags keep theirs.
        """
        probe = self.valid.new_empty(0).to(*args, **{k: v for k, v in options.items() if k != "memory_format"})
        queued = options.get("non_blocking", any(argument is True for argument in args))

        def moved(name: str, value: Tensor) -> Tensor:
            if self._is_extra(name) or not (value.is_floating_point() or value.dtype == torch.uint8):
                return value.to(probe.device, non_blocking=queued)
            return value.to(*args, **options)

        return dataclasses.replace(
            self,
            outputs={name: moved(name, value) for name, value in self.outputs.items()},
            labels={name: value.to(probe.device, non_blocking=queued) for name, value in self.labels.items()},
            valid=self.valid.to(probe.device, non_blocking=queued),
            mask=self.mask.to(probe.device, non_blocking=queued),
            matrices=self.matrices.to(probe.device, non_blocking=queued),
            fields=self.fields.to(probe.device),
        )

    def show(self, samples: int = 4, frames: int = 8) -> "Image":
        """A picture of the outputs, which a notebook displays and `.save(path)` writes. Flow has a colour key.

        Args:
            samples: How many to draw, from the first on.
            frames: How many of each clip, spread evenly.
        """
        from streamvid.loading.picture import draw  # Only this needs Pillow.

        return draw(self, samples, frames)
