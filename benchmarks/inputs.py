"""What the benchmarks run on: real data where a folder of it is given, and generated clips otherwise."""

import contextlib
import functools
import io
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

import streamvid as sv
from shards_tool.__main__ import main as shards_tool
from train import synthetic

# Generated videos: their size, their frames and their encoder's options.
KINDS: dict[str, tuple[tuple[int, int], int, dict[str, Any]]] = {
    "H.264 64x64": ((64, 64), 120, {}),
    "H.264 340x256": ((256, 340), 120, {}),
    "HEVC 340x256": (
        (256, 340),
        120,
        {"codec": "libx265", "preset": "ultrafast", "x265-params": "log-level=none:keyint=30"},
    ),
    "VP9 340x256": ((256, 340), 120, {"codec": "libvpx-vp9", "deadline": "realtime", "cpu-used": "8"}),
    "H.264 1080p": ((1080, 1920), 60, {}),
    "H.264 160x120, 10 minutes": ((120, 160), 18_000, {}),
}


def frames_of(path: Path, sampler: sv.Sampler, size: int | tuple[int, int] | None = None) -> Tensor:
    return next(iter(sv.Loader(sv.Dataset.of_files([path]), sampler, size=size, workers=0, device="cpu")))["rgb"][0]


def _made_by(out: Path, *command: object) -> Path:
    if not out.exists():
        with contextlib.redirect_stdout(io.StringIO()):
            shards_tool(list(map(str, [*command, "--out", out])))
    return out


class Inputs:
    """`data` may hold `ucf101/`, `epic/clips/`, `captioned/`, `middlebury/`, `sintel/` and `graf/`."""

    def __init__(self, data: Path | None, scratch: Path) -> None:
        self._data, self.scratch = data, scratch

    def real(self, name: str) -> Path | None:
        return self._data / name if self._data and (self._data / name).is_dir() else None

    @functools.cached_property
    def action_folder(self) -> Path:
        if folder := self.real("ucf101"):
            return folder
        rng, folder = np.random.default_rng(0), self.scratch / "actions"
        for number in range(100):
            motion = list(synthetic.MOTIONS)[number % 4]
            clip = synthetic.moving_object(rng, motion, 120, synthetic.texture(rng, 240, 320), 2.4)
            synthetic.encode(
                folder / motion / f"v_{motion}_g{number // 4 + 1:02d}_c01.avi", clip, codec="mpeg4", g="110", qmax="4"
            )
        return folder

    @functools.cached_property
    def head_camera_files(self) -> list[Path]:
        if folder := self.real("epic/clips"):
            return sorted(folder.glob("*.mp4"))
        synthetic.write_kitchen(
            self.scratch / "kitchen", {f"part{n}": 1 for n in range(6)}, frames=120, size=(256, 456)
        )
        return sorted(self.scratch.glob("kitchen/*/*.MP4"))

    @functools.cached_property
    def web_files(self) -> list[Path]:
        folder = self.real("captioned")
        return sorted(folder.glob("*.mp4")) if folder else []

    @functools.cached_property
    def pictures(self) -> list[NDArray[np.uint8]]:
        """(H, W, 3): a frame of each web and head-camera clip."""
        frames = (frames_of(path, sv.Clip(1))[0] for path in self.web_files + self.head_camera_files)
        return [frame.permute(1, 2, 0).contiguous().numpy() for frame in frames]

    @functools.cached_property
    def head_camera_folder(self) -> Path:
        (folder := self.scratch / "head-camera").mkdir()
        for path in self.head_camera_files:
            (folder / path.name).symlink_to(path.resolve())
        return folder

    def generated(self, kind: str) -> Path:
        """A folder of copies of one of the KINDS, with a keyframe every 30 frames."""
        size, frames, options = KINDS[kind]
        if not (folder := self.scratch / f"kind-{list(KINDS).index(kind)}").exists():
            rng = np.random.default_rng(0)
            scene = synthetic.texture(rng, size[0] * 5 // 4, size[1] * 5 // 4)
            pictures = synthetic.head_camera(rng, [scene] * frames, size, 0.05)
            synthetic.encode(folder / "0.mp4", pictures, g="30", **options)
            for copy in range(1, 4 if size[0] > 1000 else 16):
                (folder / f"{copy}.mp4").hardlink_to(folder / "0.mp4")
        return folder

    @property
    def h264_folder(self) -> Path:
        return self.real("captioned") or self.generated("H.264 340x256")

    def repeated(self, folder: Path, times: int) -> Path:
        """A folder that holds `folder` several times, for longer epochs."""
        if not (out := self.scratch / f"{folder.name}-times-{times}").exists():
            out.mkdir()
            for copy in range(times):
                (out / str(copy)).symlink_to(folder.resolve())
        return out

    def unpacked(self, shards: Path) -> Path:
        return _made_by(self.scratch / f"{shards.name}-unpacked", "unpack", shards)

    def shards(self, folder: Path, *options: object) -> Path:
        return _made_by(self.scratch / "-".join(map(str, ["shards", folder.name, *options])), "pack", folder, *options)

    def action_frames(self, clips: int, length: int, size: tuple[int, int] = (112, 112)) -> Tensor:
        """(clips, length, 3, *size), from clips all over the set."""
        paths = sorted(self.action_folder.glob("*/*"))
        return torch.stack([frames_of(paths[n * len(paths) // clips], sv.Clip(length), size) for n in range(clips)])

    def head_camera_frames(self, gap: int) -> Tensor:
        """(clips, 7, 3, 256, 456): each clip's first frame, and six more `gap` apart."""
        return torch.stack([frames_of(path, sv.Clip(7, gap, at=0), (256, 456)) for path in self.head_camera_files])
