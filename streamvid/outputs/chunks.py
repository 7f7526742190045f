"""Ego-motion chunks: parts of an action with like backgrounds, each filmed as if by a still camera."""

import dataclasses
from dataclasses import KW_ONLY, dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from streamvid import ops
from streamvid._kernels.threads import concatenate, in_threads
from streamvid._kernels.transfer import upload
from streamvid.errors import InputError, require_between, require_positive
from streamvid.ops.motion.features import Extractor, check_extractor, suits_threads
from streamvid.outputs.context import Context
from streamvid.outputs.scene import Frames, Output, Scene
from streamvid.sampling import Layout, View

# For KMeans, the whole action's time spans as much as a pan of this many frame widths. A still camera then gives
# equal parts, and a real turn of the head outweighs time.
_TIME_IN_WIDTHS = 0.25


def path_points(path: Tensor, frame_numbers: Tensor, width: int) -> Tensor:
    """What KMeans clusters: (x, y, t) for a camera path (B, N, 2) in pixels, at frame numbers (B, N)."""
    elapsed = frame_numbers - frame_numbers[:, :1]
    return torch.cat([path / width, (_TIME_IN_WIDTHS * elapsed / elapsed[:, -1:].clamp_min(1))[..., None]], 2)


def _warped(clips: Tensor, matrices: Tensor, crops: NDArray[np.float64], size: tuple[int, int]) -> list[Tensor]:
    """Pixels and mask (B, N, C, *size) of frames (B, N, 3, H, W), after matrices (B, N, 3, 3) and crops (B, 3, 3)."""
    total = upload(crops, clips.device)
    total = (total[:, None] @ matrices.to(total.dtype)).flatten(0, 1)
    # A repeated border, since a black one would move with the camera, and show up as motion.
    warped = ops.warp_with_mask(clips.flatten(0, 1), total, size=size, border="replicate")
    return [images.unflatten(0, clips.shape[:2]) for images in warped]


def _cropped(clips: Tensor, matrices: Tensor, crops: NDArray[np.float64], size: tuple[int, int]) -> list[Tensor]:
    """As `_warped`. A warp has no antialiasing, so a box that shrinks is warped at its own size and then scaled."""
    boxes = np.maximum(np.rint(size / np.abs(crops[:, (1, 0), (1, 0)])).astype(int), size)
    if (boxes == size).all():
        return _warped(clips, matrices, crops, size)
    parts = []
    for row, (height, width) in enumerate(boxes.tolist()):
        rows, enlarged = slice(row, row + 1), View.whole(size, (height, width)).matrix()
        pixels, mask = (
            part[0] for part in _warped(clips[rows], matrices[rows], enlarged @ crops[rows], (height, width))
        )
        if (height, width) != size:
            pixels, outside = (
                F.interpolate(images.float(), size, mode="bilinear", antialias=True) for images in (pixels, ~mask)
            )
            pixels, mask = pixels.round_().byte(), outside == 0
        parts.append((pixels, mask))
    return [torch.stack(images) for images in zip(*parts, strict=True)]


@dataclass(frozen=True)
class EgoChunks(Output):
    """(B, chunks, length, 3, H, W): `length` consecutive frames from each chunk, warped onto their middle frame.

    With `Bursts(count, length)`, the camera's path is followed through the middle of each burst, and each chunk
    gives one of its bursts. With `EveryFrame()` or a `Clip`, the path has every frame, as in the paper. A chunk's
    frames are a random choice when the loader shuffles, and otherwise lie `at` 0 (its start) to 1 (its end), or
    where the sampler's `views` say.

    Motion is found on the uncropped frames. Warp, crop and flip are one resampling, which a crop that shrinks
    follows with an antialiased one. Other transforms come after that.
    The batch also gets `.homographies`, `.ok`, `.mask`, `.frame_indices`, `.starts` and, with Bursts, `.path`.

    Args:
        chunks: The parts of a video.
        length: The frames from each.
        features: As in `ops.detect_features`.
        at: Without shuffling, their place in the chunk.

    Raises:
        InputError: While loading, if the sampler is none of those above.

    Example:
        >>> loader = sv.Loader(sv.Dataset("shards"), sv.EveryFrame(), outputs={"still": T.EgoChunks(2, 3)}, workers=0)
        >>> next(iter(loader))["still"].shape
        torch.Size([1, 2, 3, 3, 48, 64])
    """

    chunks: int = 4
    length: int = 6
    _: KW_ONLY
    features: Extractor = "blobs"
    at: float = 0.5

    def __post_init__(self) -> None:
        require_positive(chunks=self.chunks, length=self.length)
        check_extractor(self.features)
        require_between(0, 1, at=self.at)

    @property
    def uncropped(self) -> bool:
        return True

    def compute(self, scene: Scene) -> Tensor:
        return scene.finish(self.frames(scene).sampled())

    def frames(self, scene: Scene) -> Frames:
        """The stabilised and augmented frames."""
        return scene.once((self, "frames"), lambda: scene.augment(self._stabilised(scene)[0]))

    def extras(self, scene: Scene) -> dict[str, Tensor]:
        frames = self.frames(scene)
        assert frames.mask is not None
        mask = scene.once((self, "mask"), dataclasses.replace(frames, pixels=frames.mask).sampled)
        return self._stabilised(scene)[1] | {"mask": mask}

    def _stabilised(self, scene: Scene) -> tuple[Frames, dict[str, Tensor]]:
        def compute() -> tuple[Frames, dict[str, Tensor]]:
            assert scene.uncropped is not None
            copies = 1 if scene.ctx.shuffle else scene.copies
            if not suits_threads(pixels := scene.uncropped.pixels, self.features):
                return self._stabilise(scene, slice(0, len(pixels) // copies), copies)
            # A few samples at a time, so that copies of whole frames stay small, and threads share all the work.
            parts = in_threads(lambda part: self._stabilise(scene, part, copies), len(pixels) // copies, max_items=2)
            frames, extras = zip(*parts, strict=True)
            joined = {name: concatenate([getattr(part, name) for part in frames]) for name in ("pixels", "mask")}
            return (
                dataclasses.replace(frames[0], **joined),
                {name: torch.cat([part[name] for part in extras]) for name in extras[0]},
            )

        return scene.once((self, "stabilised"), compute)

    def _stabilise(self, scene: Scene, part: slice, copies: int) -> tuple[Frames, dict[str, Tensor]]:
        """`part` counts runs of `copies` clips, which differ only in their crops and so share their camera's motion."""
        assert scene.uncropped is not None and scene.crops is not None
        rows = slice(part.start * copies, part.stop * copies, copies)
        whole, device = dataclasses.replace(scene.uncropped, pixels=scene.uncropped.pixels[rows]), scene.ctx.device
        old, numbers = whole.layout, upload(scene.frame_numbers[rows], device)
        at = self.at if scene.at is None else upload(scene.at[rows, None], device, torch.float32)
        chosen, extras = self._choose(whole, numbers, scene.ctx.part(rows, purpose="chunks"), at)

        # Each held frame of a chunk is some neighbour of one of its sampled frames.
        layout = Layout(self.chunks, self.length, old.stride, old.neighbours)
        uses = layout._replace(runs=1).slots(old.neighbours)
        frame, neighbour = upload(np.unravel_index(np.unique(uses, return_index=True)[1], uses.shape), device)
        slots = upload(old.slots(old.neighbours), device)[chosen[..., frame], neighbour]
        clips = whole.at(slots).flatten(0, 1)
        sampled = uses[:, old.neighbours.index(0)]
        matrices, ok = self._onto_reference(clips, int(sampled[self.length // 2]))

        held, moves = (values.reshape(len(slots), -1, *values.shape[2:]) for values in (clips, matrices))
        crops = scene.crops[rows.start : rows.stop]
        views = [_cropped(held, moves, crops[copy::copies], scene.crop_size) for copy in range(copies)]
        pixels, mask = (torch.stack(own, 1).flatten(0, 1) if copies > 1 else own[0] for own in zip(*views, strict=True))
        for name, values in {"homographies": matrices, "ok": ok}.items():
            values = values if len(sampled) == ok.shape[1] else values[:, upload(sampled, device)]
            extras[name] = values.unflatten(0, (-1, self.chunks))
        extras["frame_indices"] = numbers.gather(1, chosen.flatten(1)).view_as(chosen)
        if copies > 1:
            extras = {name: values.repeat_interleave(copies, 0) for name, values in extras.items()}
        return Frames(pixels, layout, (self.chunks, self.length), mask), extras

    def _choose(
        self, whole: Frames, numbers: Tensor, ctx: Context, at: Tensor | float
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """Which of the sampled frames each chunk shows: (B, chunks, length)."""
        device = ctx.device
        runs, run_length = whole.layout.runs, whole.layout.length
        if runs == 1:
            on_path = np.arange(max(run_length, self.chunks)).clip(max=run_length - 1)
            needed, step = min(self.length, len(on_path) // self.chunks), 1
        elif run_length == self.length and runs >= self.chunks:
            on_path, needed, step = np.arange(runs) * run_length + run_length // 2, 1, run_length
        else:
            raise InputError(
                f"EgoChunks({self.chunks}, {self.length}) needs Bursts(count, {self.length}) with a count of at least "
                f"{self.chunks}, a Clip, or EveryFrame."
            )
        slots = whole.layout.sampled[on_path]
        every = np.array_equal(slots, np.arange(whole.pixels.shape[1]))
        path, _ = ops.camera_path(
            whole.pixels if every else whole.at(upload(slots[None], device)), features=self.features
        )
        points = path_points(path, numbers[:, upload(on_path, device)], whole.pixels.shape[-1])
        edges = ops.kmeans(points, self.chunks, min_size=needed).edges
        room = edges.diff() - needed
        shifts = (room + 1) * ctx.uniform(shape=(self.chunks,)) if ctx.shuffle else room * at + 0.5
        starts = (edges[:, :-1] + shifts.long().minimum(room)) * step
        last = runs * run_length - 1
        chosen = starts.clamp_max(max(last + 1 - self.length, 0))[..., None] + torch.arange(self.length, device=device)
        extras = {"starts": numbers.gather(1, (edges[:, :-1] * step).clamp_max(last))}
        return chosen.clamp_max(last), extras | ({"path": path} if runs > 1 else {})

    def _onto_reference(self, clips: Tensor, reference: int) -> tuple[Tensor, Tensor]:
        """Matrices (N, T, 3, 3) and flags (N, T). The reference's own flag says whether any frame matched it."""
        count, length = clips.shape[:2]
        identity = torch.eye(3, device=clips.device).expand(count, 1, 3, 3)
        if length == 1:
            return identity, clips.new_ones((count, 1), dtype=torch.bool)
        pairs = [(t, reference) for t in range(length) if t != reference]
        matrices, ok, _ = ops.homographies_between(clips, pairs, features=self.features)
        return (
            torch.cat([matrices[:, :reference], identity, matrices[:, reference:]], 1),
            torch.cat([ok[:, :reference], ok.any(1, keepdim=True), ok[:, reference:]], 1),
        )
