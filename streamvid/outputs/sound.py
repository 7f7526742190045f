"""Sound, in step with the frames."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from streamvid._kernels.transfer import upload
from streamvid.errors import require_between, require_positive
from streamvid.outputs.scene import Output, Scene


@dataclass(frozen=True)
class Audio(Output):
    """float32 (B, samples): the mean of the sound's channels, for the time that the sampled frames cover.

    That is from the first sampled frame to one stride after the last, so eight frames at 8 fps give one second. Zeros
    pad a batch's shorter clips. The batch also gets `.length`, the samples before those, and `.ok`, which is false
    where a video has no sound at that time, or it is damaged.

    Args:
        rate: Samples per second.

    Example:
        >>> loader = sv.Loader(sv.Dataset("shards"), sv.Clip(8, fps=8), outputs={"sound": T.Audio()}, workers=0)
        >>> next(iter(loader))["sound"].shape
        torch.Size([1, 16000])
    """

    rate: int = 16000

    def __post_init__(self) -> None:
        require_positive(rate=self.rate)
        require_between(1000, 384_000, rate=self.rate)

    def compute(self, scene: Scene) -> Tensor:
        clips = [sounds[self.rate].samples for sounds in scene.sounds]
        samples = np.zeros((len(clips), max(map(len, clips))), np.float32)
        for row, clip in zip(samples, clips, strict=True):
            row[: len(clip)] = clip
        return upload(samples, scene.ctx.device)

    def extras(self, scene: Scene) -> dict[str, Tensor]:
        clips = [sounds[self.rate] for sounds in scene.sounds]
        return {
            "ok": upload([clip.ok for clip in clips], scene.ctx.device),
            "length": upload([clip.length for clip in clips], scene.ctx.device),
        }
