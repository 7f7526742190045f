"""Tensors derived from the augmented frames. Each has one entry per sampled frame: (B, T, C, H, W)."""

from dataclasses import KW_ONLY, dataclass

import numpy as np
import torch
from torch import Tensor

from streamvid import ops
from streamvid._kernels.threads import take
from streamvid._kernels.transfer import upload
from streamvid.errors import InputError, require_above_zero, require_positive, require_type
from streamvid.ops import flow, rank
from streamvid.outputs.chunks import EgoChunks
from streamvid.outputs.scene import Frames, Output, Scene


@dataclass(frozen=True)
class _OnFrames(Output):
    _: KW_ONLY
    on: EgoChunks | None = None  # To work on its stabilised frames.

    def __post_init__(self) -> None:
        require_type(EgoChunks | None, "an EgoChunks", on=self.on)

    @property
    def uncropped(self) -> bool:
        return self.on is not None

    def _frames(self, scene: Scene) -> Frames:
        return scene.frames() if self.on is None else self.on.frames(scene)

    def extras(self, scene: Scene) -> dict[str, Tensor]:
        return {} if self.on is None else self.on.extras(scene)


@dataclass(frozen=True)
class RGB(_OnFrames):
    """The sampled frames: uint8, unless a transform changes that.

    Args:
        on: An EgoChunks, to work on its stabilised frames. The shape is then (B, chunks, length, C, H, W).

    Example:
        >>> loader = sv.Loader(sv.Dataset("shards"), sv.Clip(4), outputs={"video": T.RGB()}, workers=0)
        >>> next(iter(loader))["video"].shape
        torch.Size([1, 4, 3, 48, 64])
    """

    def compute(self, scene: Scene) -> Tensor:
        return scene.finish(scene.frames().sampled()) if self.on is None else scene.get(self.on)


@dataclass(frozen=True)
class Flow(_OnFrames):
    """Optical flow from each sampled frame to the frame `gap` later: float32 x and y, in output pixels.

    `stack=L` joins L successive flows as 2L channels: x, y, x, y and so on. `method` is as in
    `ops.optical_flow`. With `bound=B` the result is uint8, `round(255 * (v + B) / 2B)`, as TSN and I3D expect.

    Args:
        stack: The flows for each sampled frame, so that the shape is (B, T, 2 * stack, H, W).
        gap: The frames from a flow's start to its end.
        method: How flow is found.
        bound: The pixels that uint8's ends stand for. None keeps float32.
        on: An EgoChunks, to work on its stabilised frames. The shape is then (B, chunks, length, C, H, W).

    Raises:
        InputError: While loading, if the transforms leave frames that are not uint8.

    Example:
        >>> loader = sv.Loader(sv.Dataset("shards"), sv.Clip(4), outputs={"flow": T.Flow(stack=2)}, workers=0)
        >>> next(iter(loader))["flow"].shape
        torch.Size([1, 4, 4, 48, 64])
    """

    stack: int = 1
    gap: int = 1
    method: flow.Method = "tvl1"
    bound: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(stack=self.stack, gap=self.gap)
        flow.check_method(self.method)
        if self.bound is not None:
            require_above_zero(bound=self.bound)

    @property
    def neighbours(self) -> tuple[int, ...]:
        return tuple(step * self.gap for step in range(self.stack + 1))

    def compute(self, scene: Scene) -> Tensor:
        frames = self._frames(scene)
        frames.require_bytes(self)
        chains = frames.layout.slots(self.neighbours)
        pairs = np.stack([chains[:, :-1].ravel(), chains[:, 1:].ravel()], axis=1)
        batch, held = frames.pixels.shape[:2]
        wanted = np.add.outer(np.arange(batch) * held, pairs).reshape(-1, 2)
        # Stacks of nearby frames share flows, and so do neighbouring windows.
        ids = wanted if frames.ids is None else frames.ids.ravel()[wanted]
        _, firsts, uses = np.unique(ids[:, 0] * (ids.max() + 1) + ids[:, 1], return_index=True, return_inverse=True)
        is_shared = len(firsts) < len(wanted)
        places = upload((wanted[firsts] if is_shared else wanted).T.copy(), frames.pixels.device)
        first, second = (take(frames.pool, row) for row in places)
        fields = ops.optical_flow(first, second, self.method)
        if self.bound is not None:
            fields = fields.add_(self.bound).mul_(255 / (2 * self.bound)).round_().clamp_(0, 255).byte()
        if is_shared:
            fields = take(fields, upload(uses, fields.device))
        return frames.arrange(fields.reshape(-1, 2 * self.stack, *fields.shape[-2:]))


@dataclass(frozen=True)
class RankPool(_OnFrames):
    """A uint8 dynamic image of the `window` frames centred on each sampled frame. See `ops.rank_pool`.

    Args:
        window: The frames in each image. The shape is (B, T, 3, H, W).
        method: "ranksvm", "svr" or "approximate".
        delta: The weight of the ranking's errors.
        on: An EgoChunks, to work on its stabilised frames. The shape is then (B, chunks, length, C, H, W).

    Raises:
        InputError: While loading, if the transforms leave frames that are not uint8.

    Example:
        >>> loader = sv.Loader(sv.Dataset("shards"), sv.Clip(2), outputs={"rank": T.RankPool(5)}, workers=0)
        >>> next(iter(loader))["rank"].shape
        torch.Size([1, 2, 3, 48, 64])
    """

    window: int = 7
    method: str = "ranksvm"
    delta: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(window=self.window)
        rank.check_settings(self.window, self.method, self.delta)

    @property
    def neighbours(self) -> tuple[int, ...]:
        return tuple(range(-(self.window // 2), (self.window + 1) // 2))

    def compute(self, scene: Scene) -> Tensor:
        frames = self._frames(scene)
        frames.require_bytes(self)
        windows = frames.in_pool(frames.layout.slots(self.neighbours))
        return frames.arrange(ops.dynamic_images(frames.pool, windows, self.method, delta=self.delta))


@dataclass(frozen=True)
class FlowGuided(Output):
    """An image joined to flow, as float32: three channels scaled from uint8 to -1..1, then flow in pixels.

    `image` is RGB or RankPool. RGB that Normalize has made float is taken as it is.

    Args:
        image: The first three channels.
        flow: The others.

    Raises:
        InputError: The two differ in `on`, or the flow has a bound.

    Example:
        >>> loader = sv.Loader(sv.Dataset("shards"), sv.Clip(2), outputs={"both": T.FlowGuided()}, workers=0)
        >>> next(iter(loader))["both"].shape
        torch.Size([1, 2, 5, 48, 64])
    """

    image: Output = RGB()
    flow: Flow = Flow()

    def __post_init__(self) -> None:
        require_type(Output, "RGB or RankPool", image=self.image)
        require_type(Flow, "a Flow", flow=self.flow)
        on = self.image if isinstance(self.image, EgoChunks) else getattr(self.image, "on", None)
        if on != self.flow.on or self.flow.bound is not None:
            raise InputError("FlowGuided needs an image and a flow with the same on=, and a flow with no bound.")

    @property
    def neighbours(self) -> tuple[int, ...]:
        return self.image.neighbours + self.flow.neighbours

    @property
    def uncropped(self) -> bool:
        return self.flow.uncropped

    def extras(self, scene: Scene) -> dict[str, Tensor]:
        return self.flow.extras(scene)

    def compute(self, scene: Scene) -> Tensor:
        image, fields = scene.get(self.image), scene.get(self.flow)
        joined = fields.new_empty((*fields.shape[:-3], 3 + fields.shape[-3], *fields.shape[-2:]))
        joined[..., :3, :, :], joined[..., 3:, :, :] = image, fields
        if image.dtype == torch.uint8:
            joined[..., :3, :, :].div_(127.5).sub_(1)
        return joined
