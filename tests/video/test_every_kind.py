"""A seeded cross of PyAV's encoders and containers with pixel formats, keyframe flags and B-frames.

STREAMVID_KINDS sets how many videos are tried, for a wider run.
"""

import contextlib
import os
import random
import re

import av
import numpy as np
import pytest

import streamvid as sv
from shards_tool.__main__ import main
from streamvid.video.container import ANY_METADATA
from tests.support import videos
from tests.support.commands import succeeds

COUNT, PER_TEST, FRAMES = int(os.environ.get("STREAMVID_KINDS", 96)), 24, 14
ENDINGS = "mp4 mov mkv webm avi ts mpg vob flv asf nut mxf ivf gif y4m h264 hevc m2v 3gp dv rm apng".split()  # noqa: SIM905
COMMON = ["libx264", "libx265", "mpeg4", "libvpx", "libvpx-vp9", "libsvtav1", "mpeg2video", "mjpeg", "png"]
MPEG = ("libx264", "libx265", "mpeg1video", "mpeg2video", "mpeg4")
SETTINGS = {
    "libx265": {"x265__params": "log-level=none:pools=none:frame-threads=1", "preset": "ultrafast"},
    "libsvtav1": {"preset": 12},
    "dnxhd": {"profile": "dnxhr_lb"},
}
SIZES = {"h261": (144, 176), "h263": (144, 176), "dvvideo": (576, 720), "dnxhd": (120, 256), "libsvtav1": (64, 64)}
FLAGS = {
    "true": None,
    "all": lambda n, _: True,
    "first": lambda n, _: n == 0,
    "extra": lambda n, key: key or n % 4 == 0,
}


def encoders():
    """Those in software. Those left out are very slow, or write nothing that a container takes."""
    found = set()
    for name in av.codecs_available:
        with contextlib.suppress(ValueError):
            if (codec := av.Codec(name, "w")).type == "video":
                found.add(codec.name)
    odd = "_(amf|nvenc|qsv|v4l2m2m|vaapi|videotoolbox|vulkan|mf)$|a64|roq|cinepak|vnull|wrapped|webp_anim|xface"
    return sorted(name for name in found if not re.search(odd, name))


def shown(path):
    """The oracle: PyAV's sequential decode, and its stamps."""
    with av.open(str(path), **ANY_METADATA) as container:
        container.streams.video[0].thread_count = 1
        frames = [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]
    return np.stack(frames).transpose(0, 3, 1, 2)


def some_video(rng, folder, codecs):
    """Draws until a combination can be written, and read back by PyAV with every frame."""
    codec = rng.choice(COMMON if rng.random() < 0.5 else codecs)
    formats = [form.name for form in av.Codec(codec, "w").video_formats or ()] or [
        "yuv420p",
        "rgb24",
        "pal8",
        "uyvy422",
    ]
    formats = [name for name in formats if not name.startswith("mono")] or formats  # Their dither is noise.
    endings = [ending for ending in ENDINGS if codec in MPEG or ending not in ("ts", "mpg", "vob")]
    for _ in range(40):
        pix_fmt, ending, flags = (
            rng.choice([formats[0], rng.choice(formats)]),
            rng.choice(endings),
            rng.choice([*FLAGS]),
        )
        size = SIZES.get(codec) or rng.choice([(48, 64), (48, 64), (50, 70), (47, 63)])
        options = {"g": rng.choice([1, 5, 12]), "bf": rng.choice([0, 0, 2, 3])} | SETTINGS.get(codec, {})
        path = folder / f"{codec}-{pix_fmt}-{size[1]}-g{options['g']}-bf{options['bf']}-{flags}.{ending}"
        if path.exists():
            continue
        with contextlib.suppress(av.FFmpegError, ValueError, IndexError):
            videos.write_numbered(path, FRAMES, size, codec=codec, pix_fmt=pix_fmt, flag=FLAGS[flags], **options)
            if len(expected := shown(path)) == FRAMES:
                return path, expected
        path.unlink(missing_ok=True)
    return some_video(rng, folder, codecs)


def loaded(data, sampler, **options):
    batches = sv.Loader(data, sampler, workers=0, device="cpu", **options)
    return {b.sources[0]: (b["rgb"][0].numpy(), b.frame_indices[0].tolist(), b.timestamps[0].numpy()) for b in batches}


@pytest.mark.parametrize("seed", range(-(-COUNT // PER_TEST)))
def test_every_frame_alone_is_the_sequential_one_and_resizing_keeps_count_times_and_colour(tmp_path, seed):
    rng, codecs, folder = random.Random(seed), encoders(), tmp_path / "videos"
    truth = {path.name: frames for path, frames in (some_video(rng, folder, codecs) for _ in range(PER_TEST))}
    succeeds(main, "pack", folder, "--out", tmp_path / "plain", "--shards", 1, "--workers", 1)
    succeeds(main, "pack", folder, "--out", tmp_path / "small", "--shards", 1, "--workers", 1, "--resize", 48)
    succeeds(main, "verify", tmp_path / "plain", "--decode", "--workers", 1)
    samplers = [sv.Clip(1, at=min((n + 0.5) / (FRAMES - 1), 1)) for n in range(FRAMES)] + [sv.Segments(3), sv.Clip(99)]
    wrong = set()
    for data in sv.Dataset(folder), sv.Dataset(tmp_path / "plain"):
        assert len(data) == len(truth)
        for sampler in samplers:
            for name, (frames, numbers, _) in loaded(data, sampler).items():
                if not np.array_equal(frames, truth[name][numbers]):
                    wrong.add((name, "pixels"))
        for video in data:
            forward = [video[n] for n in range(0, FRAMES, 2)], list(video)
            if not all(map(np.array_equal, forward, (truth[video.path][::2], truth[video.path]))):
                wrong.add((video.path, "read forward"))
    small = loaded(sv.Dataset(tmp_path / "small"), sv.EveryFrame(), size=(12, 16))
    for name, (frames, _, times) in loaded(data, sv.EveryFrame(), size=(12, 16)).items():
        times = times - times[0]
        if len(small[name][2]) != FRAMES or np.abs(small[name][2] - times).max() > 0.001:
            wrong.add((name, "resized times"))
        # A program stream stamps only one of the frames that share a pack, and FFmpeg may give that to another.
        if np.abs(times - np.arange(FRAMES) / 25).max() > (0.13 if name.endswith(("mpg", "vob")) else 0.002):
            wrong.add((name, "times"))
        difference = small[name][0][:FRAMES].astype(int) - frames
        if np.abs(difference).mean((1, 2, 3)).max() > 3 or np.abs(difference.mean((0, 2, 3))).max() > 2.5:
            wrong.add((name, "resized colour"))
    assert not wrong
