from fractions import Fraction

import av
import numpy as np
import pytest

import streamvid as sv
from shards_tool.__main__ import main
from streamvid import transforms as T
from streamvid.video.container import open_container
from tests.support import files, videos
from tests.support.commands import succeeds

RATE = 16000
KINDS = {
    "aac.mp4": ("aac", 44100),
    "opus.mkv": ("libopus", 48000),
    "pcm.avi": ("pcm_s16le", 22050),
    "ac3.mov": ("ac3", 44100),
    "mp2.ts": ("mp2", 48000),
}


def signal(seconds):
    """A rising tone, which matches itself at one time only."""
    return 0.5 * np.sin(2 * np.pi * (200 * seconds + 60 * seconds**2))


def write(path, codec, rate, seconds=6, mute=()):
    path.parent.mkdir(exist_ok=True)
    with av.open(str(path), "w") as container:
        video = container.add_stream("mpeg4", rate=25, width=64, height=48, options={"g": "12"})
        audio = container.add_stream(codec, rate=rate, layout="stereo")
        for number, pixels in enumerate(videos.numbered_frames(25 * seconds)):
            frame = av.VideoFrame.from_ndarray(pixels)
            frame.pts, frame.time_base = number, Fraction(1, 25)
            container.mux(video.encode(frame))
            if number // 25 not in mute:
                wave = signal(np.arange(number * rate // 25, (number + 1) * rate // 25) / rate)
                sound = av.AudioFrame.from_ndarray(np.stack([1.5 * wave, 0.5 * wave]).astype("f4"), "fltp", "stereo")
                sound.sample_rate, sound.pts, sound.time_base = rate, number * rate // 25, Fraction(1, rate)
                container.mux(audio.encode(sound))
        container.mux([*video.encode(), *audio.encode()])
    return path


def heard(data, sampler, **options):
    outputs = {"rgb": T.RGB(), "sound": T.Audio(RATE)}
    return next(
        iter(
            sv.Loader(data, sampler, batch_size=len(data), outputs=outputs, **{"workers": 0, "device": "cpu"} | options)
        )
    )


def assert_in_step(batch, milliseconds=1.5):
    for rgb, sound in zip(batch["rgb"], batch["sound"].numpy(), strict=True):
        times = videos.read_number(rgb[0]) / 25 + np.arange(len(sound)) / RATE
        lags = np.linspace(-milliseconds, milliseconds, 121) / 1000
        assert min(np.abs(sound - signal(times + lag)).mean() for lag in lags) < 0.04


@pytest.mark.parametrize("name", KINDS)
def test_sound_is_in_step_with_the_frames(tmp_path, name):
    windows = sv.Dataset(write(tmp_path / name, *KINDS[name])).windows(40, hop=27)
    batch = heard(windows, sv.Clip(8, fps=8, at=0), workers=name == "aac.mp4")
    assert batch["sound"].shape == (len(windows), RATE) and batch["sound.ok"].all()
    assert_in_step(batch)


def test_sound_that_starts_late_keeps_its_place_and_a_span_ends_it(tmp_path):
    windows = sv.Dataset(write(tmp_path / "late.mkv", "pcm_s16le", RATE, 3, mute=[0])).windows(20).select([0, 1])
    batch = heard(windows, sv.Clip(10, stride=3))
    assert batch["sound"].shape == (2, 1.2 * RATE) and batch["sound.length"].tolist() == [0.8 * RATE] * 2
    times = 0.8 + np.arange(1.2 * RATE) / RATE
    assert np.abs(batch["sound"][1].numpy() - signal(times) * (times > 0.99999) * (times < 1.59999)).max() < 0.01
    assert batch["sound.ok"].tolist() == [False, True]


def test_a_video_without_sound_gives_silence_and_a_false_flag(tmp_path, data):
    both = sv.mix([data.select([0]), sv.Dataset(write(tmp_path / "a.mp4", "aac", 44100, 1))])
    batch = heard(both, sv.Clip(5))
    assert batch["sound.ok"].tolist() == [False, True] and not batch["sound"][0].any()
    assert batch["sound"].shape == (2, 0.2 * RATE)


@pytest.mark.parametrize("cut", [False, True])
def test_resizing_keeps_the_sound(tmp_path, cut):
    write(tmp_path / "videos/a.mp4", "aac", 44100)
    (tmp_path / "cuts.csv").write_text("path,start,end,label\na.mp4,1,3,x\na.mp4,2.5,5,y\n")
    options = ["--annotations", tmp_path / "cuts.csv"] * cut
    succeeds(main, "pack", tmp_path / "videos", "--out", tmp_path / "shards", "--resize", 48, *options)
    assert_in_step(heard(sv.Dataset(tmp_path / "shards").windows(25), sv.Clip(20, at=0)))


@pytest.mark.parametrize("name", ["aac.mp4", "opus.mkv"])
def test_a_gap_in_the_sound_stays_one_after_resizing(tmp_path, name):
    write(tmp_path / "in" / name, *KINDS[name], seconds=8, mute=(0, 1, 4, 5))
    for source in files.routes(tmp_path / "in", 48).values():
        windows = sv.Dataset(source).windows(25)
        batch = heard(windows, sv.Clip(15))
        assert batch["sound.ok"].tolist() == [False, False, True, True, False, False, True, True]
        # FFmpeg 8 stores a late start in MP4 in whole milliseconds, once for the source and once for the copy.
        assert_in_step(heard(windows.select([2, 3, 6, 7]), sv.Clip(15)), milliseconds=2)


@pytest.mark.parametrize("codec", ["aac", "mp2", "libopus"])
def test_a_long_mp4_is_opened_once_and_a_clip_sounds_the_same_after_any_other(tmp_path, monkeypatch, codec):
    windows, opened = sv.Dataset(write(tmp_path / "a.mp4", codec, 48000, 4)).windows(10), []
    monkeypatch.setattr("streamvid.shards.recent._LONG", 100)
    monkeypatch.setattr("streamvid.loading.decoder._KEPT_OPEN_FRAMES", 100)
    monkeypatch.setattr("streamvid.video.sound.open_container", lambda file: opened.append(1) or open_container(file))
    rows = [9, 3, 5, 6, 2, 0, 7]
    together = heard(windows.select(rows), sv.Clip(10))["sound"]
    assert len(opened) == 2  # And once more for the clip at its start.
    assert np.array_equal(together, np.concatenate([heard(windows.select([n]), sv.Clip(10))["sound"] for n in rows]))
