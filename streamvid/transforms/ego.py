"""Ego-motion chunks: parts of an action with like backgrounds, each filmed as if by a still camera."""

import dataclasses
from dataclasses import KW_ONLY, dataclass

import numpy as np
import torch
from torch import Tensor

from streamvid import ops
from streamvid.errors import require_positive
from streamvid.ops.backend import in_threads, upload
from streamvid.ops.features import Extractor, check_extractor, suits_threads
from streamvid.sampling import Layout
from streamvid.transforms.outputs import RGB
from streamvid.transforms.scene import Frames, Scene, Stabiliser

# For KMeans, the whole action's time spans as much as a pan of this many frame widths. A still camera then gives
# equal parts, and a real turn of the head outweighs time.
_TIME_IN_WIDTHS = 0.25


def path_points(path: Tensor, frame_numbers: Tensor, width: int) -> Tensor:
    """What KMeans clusters: (x, y, t) for a camera path (B, N, 2) in pixels, at frame numbers (B, N)."""
    elapsed = frame_numbers - frame_numbers[:, :1]
    return torch.cat([path / width, (_TIME_IN_WIDTHS * elapsed / elapsed[:, -1:].clamp_min(1))[..., None]], 2)


@dataclass(frozen=True)
class EgoChunks(Stabiliser):
    """(B, chunks, length, 3, H, W): `length` consecutive frames from each chunk, warped onto their middle frame.

    With `Bursts(count, length)`, the camera's path is followed through the middle of each burst, and each chunk
    gives one of its bursts. With `EveryFrame()` or a `Clip`, the path has every frame, as in the paper. A chunk's
    frames are a random choice when the loader shuffles, and otherwise lie `at` 0 (its start) to 1 (its end).
    `docs/transforms.md` lists the tensors that come with it.
    """

    chunks: int = 4
    length: int = 6
    _: KW_ONLY
    features: Extractor = "blobs"
    at: float = 0.5

    def __post_init__(self) -> None:
        require_positive(chunks=self.chunks, length=self.length)
        check_extractor(self.features)
        if not 0 <= self.at <= 1:
            raise ValueError(f"at must be from 0 to 1, not {self.at}.")

    def compute(self, scene: Scene) -> Tensor:
        return scene.get(RGB(on=self))

    def stabilise(self, scene: Scene) -> tuple[Frames, dict[str, Tensor]]:
        scene.whole.require_bytes(self)
        if not suits_threads(scene.whole.pixels, self.features):
            return self._stabilise(scene)
        # A few samples at a time, so that their copies of whole frames stay small, and threads share all the work.
        parts = in_threads(lambda part: self._stabilise(scene.part(part)), len(scene.whole.pixels), most=4)
        frames, extras = zip(*parts, strict=True)
        joined = dataclasses.replace(frames[0], pixels=torch.cat([part.pixels for part in frames]))
        return joined, {name: torch.cat([part[name] for part in extras]) for name in extras[0]}

    def _stabilise(self, scene: Scene) -> tuple[Frames, dict[str, Tensor]]:
        old, device = scene.whole.layout, scene.ctx.device
        numbers = upload(scene.frame_numbers, device)
        chosen, extras = self._choose(scene, numbers)

        # Each held frame of a chunk is some neighbour of one of its sampled frames.
        layout = Layout(self.chunks, self.length, old.stride, old.neighbours)
        uses = layout._replace(runs=1).slots(old.neighbours)
        frame, neighbour = upload(np.unravel_index(np.unique(uses, return_index=True)[1], uses.shape), device)
        slots = upload(old.slots(old.neighbours), device)[chosen[..., frame], neighbour]
        clips = scene.whole.at(slots).flatten(0, 1)
        sampled = uses[:, old.neighbours.index(0)]
        matrices, ok = self._onto_reference(clips, int(sampled[self.length // 2]))

        assert scene.views is not None
        views = upload([view.matrix() for view in scene.views], device).repeat_interleave(self.chunks, 0)
        total = (views[:, None] @ matrices.double()).flatten(0, 1)
        # A repeated border, since a black one would move with the camera, and show up as motion.
        pixels, mask = ops.warp_with_mask(clips.flatten(0, 1), total, size=scene.views[0].size, border="replicate")
        for name, values in {"homographies": matrices, "ok": ok, "mask": mask.unflatten(0, ok.shape)}.items():
            values = values if len(sampled) == ok.shape[1] else values[:, upload(sampled, device)]
            extras[name] = values.unflatten(0, (-1, self.chunks))
        extras["frame_indices"] = numbers.gather(1, chosen.flatten(1)).view_as(chosen)
        return Frames(pixels.unflatten(0, (len(slots), -1)), layout, (self.chunks, self.length)), extras

    def _choose(self, scene: Scene, numbers: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """Which of the sampled frames each chunk shows: (B, chunks, length)."""
        whole, device = scene.whole, scene.ctx.device
        runs, run_length = whole.layout.runs, whole.layout.length
        if runs == 1:
            on_path = np.arange(max(run_length, self.chunks)).clip(max=run_length - 1)
            needed, step = min(self.length, len(on_path) // self.chunks), 1
        elif run_length == self.length and runs >= self.chunks:
            on_path, needed, step = np.arange(runs) * run_length + run_length // 2, 1, run_length
        else:
            raise ValueError(
                f"EgoChunks({self.chunks}, {self.length}) needs Bursts(count, {self.length}) with a count of at least "
                f"{self.chunks}, a Clip, or EveryFrame."
            )
        slots = whole.layout.sampled[on_path]
        every = np.array_equal(slots, np.arange(whole.pixels.shape[1]))
        path, _ = ops.camera_path(
            whole.pixels if every else whole.at(upload(slots[None], device)), features=self.features
        )
        points = path_points(path, numbers[:, upload(on_path, device)], whole.pixels.shape[-1])
        edges = ops.kmeans(points, self.chunks, least=needed).edges
        room = edges.diff() - needed
        if scene.ctx.shuffle:
            shifts = (room + 1) * dataclasses.replace(scene.ctx, purpose="chunks").uniform(shape=(self.chunks,))
        else:
            shifts = room * self.at + 0.5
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
