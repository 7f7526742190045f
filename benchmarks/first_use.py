"""Videos that were not packed, before any frame table is cached."""

import functools
import itertools
import os
import tarfile
import tempfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import av
import numpy as np

import streamvid as sv
from benchmarks import decoders
from benchmarks.inputs import Inputs
from benchmarks.loading import against_decoders, make_loader
from benchmarks.measure import Row, race


def _as_tar(folder: Path, out: Path) -> Path:
    with tarfile.open(out, "w") as tar:
        for path in sorted(folder.rglob("*.mp4")):
            with path.open("rb") as video:
                member = tarfile.TarInfo(path.relative_to(folder).as_posix())
                member.size = path.stat().st_size
                tar.addfile(member, video)
    return out


def first_epoch(inputs: Inputs) -> Iterator[Row]:
    web = inputs.h264_folder
    sources = {
        "a folder of H.264": (web, web),
        "another program's shard of H.264": (_as_tar(web, inputs.scratch / "h264.tar"), web),
        "a folder of MPEG-4": (inputs.action_folder,) * 2,
        **{f"a folder of {kind}": (inputs.generated(kind),) * 2 for kind in ("HEVC 340x256", "VP9 340x256")},
    }

    def unseen(source: Path) -> sv.Loader:
        return make_loader(sv.Dataset(source, storage=sv.Storage(tempfile.mkdtemp(dir=inputs.scratch))), sv.Clip(16))

    def run(source: Path) -> None:
        deque(unseen(source), 0)

    for name, (source, folder) in sources.items():
        work, ours = f"First epoch on {name}", functools.partial(run, source)
        yield against_decoders(work, unseen(source), folder, 1.2, peers=(decoders.fastest()[0],), ours=ours)


def _five_minutes(clip: Path, out: Path) -> Path:
    """A clip's packets, over and over."""
    with av.open(str(out), "w") as long, av.open(str(clip)) as short:
        stream = long.add_stream_from_template(old := short.streams.video[0], opaque=True)
        packets = [packet for packet in short.demux(old) if packet.size]
        length = sum(packet.duration or 0 for packet in packets)
        for start, packet in itertools.product(range(0, int(300 / (old.time_base or 1)), length), packets):
            copy: av.Packet = av.Packet(bytes(packet))
            copy.pts, copy.dts = start + (packet.pts or 0), start + (packet.dts or 0)
            copy.time_base, copy.duration, copy.is_keyframe = packet.time_base, packet.duration, packet.is_keyframe
            copy.stream = stream
            long.mux(copy)
    return out


def _first_clips(name: str, path: Path) -> Row:
    from torchcodec.decoders import VideoDecoder

    starts = np.random.default_rng(0).integers(len(sv.Video(path)) - 16, size=8).tolist()
    clips = [list(range(start, start + 16)) for start in starts]

    def ours() -> list[object]:
        found = list[object]()
        for numbers in clips:
            os.utime(path)  # To every cache, it is a new file.
            found.append(sv.Video(path).read(numbers))
        return found

    def theirs() -> list[object]:
        return [VideoDecoder(path, seek_mode="exact", num_ffmpeg_threads=1).get_frames_at(n).data for n in clips]

    rates = race({"ours": (len(clips), ours), "theirs": (len(clips), theirs)})
    difference = np.abs(np.array(ours(), np.int16) - np.array(theirs(), np.int16)).mean()
    note = f"{path.stat().st_size / 1e6:.0f} MB; mean difference {difference:.2f} levels"
    return Row(f"First clip of 5 minutes of {name}", rates["ours"], "torchcodec, exact", rates["theirs"], 1, note)


def first_clip(inputs: Inputs) -> Iterator[Row]:
    if "torchcodec" not in decoders.available():
        return
    h264, hevc = min(inputs.h264_folder.glob("*.mp4")), inputs.generated("HEVC 340x256") / "0.mp4"
    for codec, clip, ending in ("H.264", h264, "mp4"), ("H.264", h264, "mkv"), ("HEVC", hevc, "mp4"):
        path = _five_minutes(clip, inputs.scratch / f"long-{codec}.{ending}")
        with mock.patch.dict(os.environ, XDG_CACHE_HOME=str(inputs.scratch / "cache")):
            row = _first_clips(f"{codec} in {ending.upper()}", path)
        yield row


def frame_by_frame(inputs: Inputs) -> Iterator[Row]:
    """Frames per second at full size, opening included."""
    if "torchcodec" not in decoders.available():
        return
    from torchcodec.decoders import VideoDecoder

    paths = sorted(inputs.h264_folder.glob("*.mp4"))[:4]
    ways: dict[str, Callable[[Any], Iterable[object]]] = {
        "`for frame in video`": iter,
        "`video[n]` for each n": lambda video: map(video.__getitem__, range(len(video))),
        "`video[n]` for every 17th n, backward": lambda video: map(video.__getitem__, range(len(video))[::-17]),
    }

    def count(way: Callable[[Any], Iterable[object]], opener: Any) -> int:
        return sum(1 for path in paths for _ in way(opener(path)))

    for name, way in ways.items():
        works = {"ours": functools.partial(count, way, sv.Video), "theirs": functools.partial(count, way, VideoDecoder)}
        rates = race({who: (work(), work) for who, work in works.items()}, 3)
        yield Row(f"Frames of H.264, {name}", rates["ours"], "torchcodec", rates["theirs"])
