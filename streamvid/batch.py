"""What a loader yields."""

import dataclasses
from dataclasses import dataclass
from typing import Any

from torch import Tensor


@dataclass(eq=False)
class Batch:
    """`batch[name]` is an output. Outputs, `labels` and `valid` are on the loader's device, the rest on the host."""

    outputs: dict[str, Tensor]
    labels: dict[str, Tensor]  # int64 (B,) for each label; -1 where a video has none.
    valid: Tensor  # bool (B,); False for a stand-in for a bad video, or a repeat that fills a rank's last batch.
    sources: list[str]  # Each video's path below the packed folder.
    indices: Tensor  # int64 (B,): numbers in the dataset.
    frame_indices: Tensor  # int64 (B, T); -1 pads the shorter videos of EveryFrame.
    timestamps: Tensor  # float64 (B, T), in seconds; NaN pads.

    def __getitem__(self, name: str) -> Tensor:
        if name not in self.outputs:
            raise KeyError(f"The batch has no output {name!r}. Its outputs: {', '.join(self.outputs)}.")
        return self.outputs[name]

    def __contains__(self, name: str) -> bool:
        return name in self.outputs

    def __len__(self) -> int:
        return len(self.sources)

    def to(self, *args: Any, **options: Any) -> "Batch":
        """A batch with its outputs, labels and `valid` moved to a device."""
        return dataclasses.replace(
            self,
            outputs={name: value.to(*args, **options) for name, value in self.outputs.items()},
            labels={name: value.to(*args, **options) for name, value in self.labels.items()},
            valid=self.valid.to(*args, **options),
        )
