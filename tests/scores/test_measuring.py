import tracemalloc

import cv2
import numpy as np
import pytest

import streamvid as sv
from streamvid.scores.measure import scores_of
from streamvid.scores.shots import distinct
from tests.support import videos
from tests.support.filming import film

PICTURE, OTHER = videos.scene(260, 340, 1), videos.scene(260, 340, 2)
THING = videos.scene(24, 24, 3)
RATES = {"pan": 0.2, "tilt": -0.1, "roll": 0.15, "zoom": -0.12}


def timed(frames, fps=25):
    return ((number / fps, np.ascontiguousarray(frame.transpose(2, 0, 1))) for number, frame in enumerate(frames))


def of_file(path, frames, codec="libx264", **options):
    return sv.score(videos.write(path, frames, codec, **options)).rows[0].scores


def shot(picture=PICTURE, seconds=1, **camera):
    return list(film(picture, (64, 80), 25, seconds, **camera))


@pytest.mark.parametrize(("size", "fps"), [((72, 96), 8), ((72, 96), 60), ((160, 90), 24), ((180, 320), 15)])
def test_a_known_camera_is_found_at_any_size_and_rate_with_an_object_in_view(tmp_path, size, fps):
    thing = videos.scene(min(size) // 3, min(size) // 3, 3)
    found = of_file(tmp_path / "a.mp4", film(PICTURE, size, fps, 1, thing=thing, **RATES), fps=fps, preset="ultrafast")
    assert {name: getattr(found, name) for name in RATES} == pytest.approx(RATES, rel=0.1)
    assert found.cuts == 0 and found.shake < 0.003


def test_signs_are_the_cameras():
    """Made without `film`: a window that moves right and up, a picture that turns left, and one that grows."""
    found = scores_of(timed(PICTURE[60 - n : 124 - n, 2 * n : 80 + 2 * n] for n in range(20)))
    assert (found.pan, found.tilt) == pytest.approx((2 * 25 / 64, 25 / 64), rel=0.02)
    assert found.motion == pytest.approx(5**0.5 * 25 / 64, rel=0.02) and found.object_motion < 0.02
    turns = (cv2.getRotationMatrix2D((169.5, 129.5), 0.5 * n, 1.01**n) for n in range(20))  # Anticlockwise degrees.
    found = scores_of(timed(cv2.warpAffine(PICTURE, turn, (340, 260))[98:162, 130:210] for turn in turns))
    assert (found.roll, found.zoom) == pytest.approx((np.radians(0.5) * 25, np.log(1.01) * 25), rel=0.05)


def test_an_object_before_a_fixed_camera_is_all_of_the_motion():
    found = scores_of(timed(shot(thing=THING)))
    assert found.motion == pytest.approx(0.25 * 24 * 24 / (64 * 80), rel=0.35)
    assert found.object_motion == pytest.approx(found.motion, rel=0.05)
    assert np.abs(found[2:7]).max() < 0.002


@pytest.mark.parametrize("fps", [15, 24, 50])
def test_shake_is_the_size_of_a_sway(fps):
    found = scores_of(timed(film(PICTURE, (64, 80), fps, 2, pan=0.1, shake=0.02), fps))
    assert found.shake == pytest.approx(0.02 / 2**0.5, rel=0.15)


@pytest.mark.parametrize(
    ("name", "frames", "options"),
    [
        ("still.mp4", [PICTURE[:120, :160]] * 25, {"g": 8, "crf": 28}),
        ("still.avi", [PICTURE[:120, :160]] * 25, {"codec": "mpeg4", "g": 8}),
        ("black.mp4", [0 * PICTURE[:48, :64]] * 12, {}),
        ("single.mp4", [PICTURE[:48, :64]], {}),
        ("fading.mp4", [(PICTURE[:64, :80] * gain).astype(np.uint8) for gain in np.linspace(1, 0.3, 20)], {}),
    ],
)
def test_a_still_or_black_video_scores_zero(tmp_path, name, frames, options):
    assert of_file(tmp_path / name, frames, **options) == (0, 0, 0, 0, 0, 0, 0, 0, [])


@pytest.mark.parametrize(("count", "fps"), [(60, 30), (100, 50), (150, 75)])
def test_repeated_frames_change_no_score(tmp_path, count, fps):
    frames = shot(seconds=2, thing=THING, shake=0.01, **RATES)
    plain = of_file(tmp_path / "a.avi", frames, "mpeg4", qmax=3)
    repeated = of_file(tmp_path / "b.avi", [frames[n * 50 // count] for n in range(count)], "mpeg4", fps=fps, qmax=3)
    assert repeated[:8] == pytest.approx(plain[:8], rel=0.1, abs=0.002)


def test_cuts_are_timed_and_steps_across_them_count_for_nothing():
    shots = [shot(picture, 0.8, pan=0.2) for picture in (PICTURE, OTHER, PICTURE[::-1].copy())]
    found = scores_of(timed(frame for frames in shots for frame in frames))
    assert (found.cuts, found.cut_seconds) == (2, [0.8, 1.6])
    assert (found.motion, found.pan) == pytest.approx((0.2, 0.2), rel=0.05) and found.shake < 0.002


def test_a_slide_show_has_cuts_and_no_motion():
    slides = [picture[:64, :80] for picture in (PICTURE, OTHER, 0 * OTHER, PICTURE) for _ in range(10)]
    assert scores_of(timed(slides)) == (0, 0, 0, 0, 0, 0, 0, 3, [0.4, 0.8, 1.2])


@pytest.mark.parametrize("times", [(0, 2, 4, 6, 8), (0, 1, 2, 3, 4), (0, 0.5, 3, 3.5, 9)])
def test_slides_of_one_frame_each_are_shots_and_a_slow_camera_is_not(times):
    slides = (pixels for _, pixels in timed(videos.scene(64, 80, seed) for seed in range(5)))
    assert scores_of(zip(times, slides, strict=True)) == (0, 0, 0, 0, 0, 0, 0, 4, list(times[1:]))
    found = scores_of(timed(film(PICTURE, (64, 80), 1, 5, pan=0.1), 1))
    assert found.cuts == 0 and found.pan == pytest.approx(0.1, rel=0.05)


@pytest.mark.parametrize("times", [2, 5])
def test_noisy_repeats_are_dropped_from_first_to_last(times):
    frames, rng = np.stack(list(film(PICTURE, (64, 80), 12, 1, pan=0.3))), np.random.default_rng(0)
    repeated = frames.repeat(times, 0)
    noisy = (repeated + rng.normal(0, 0.6, repeated.shape)).round().clip(0, 255).astype(np.uint8)
    assert [frame.seconds for frame in distinct(timed(noisy, times))] == list(range(12))


@pytest.mark.parametrize(("level", "count"), [(0, 8), (0, 25), (0, 150), (255, 25)])
def test_a_fade_is_no_motion_and_hides_none(tmp_path, level, count):
    def faded(frames):
        gains = np.interp(range(len(frames)), [0, count, count + 10, 2 * count + 10], [0, 1, 1, 0])
        return [(f * gain + level * (1 - gain)).round().astype(np.uint8) for f, gain in zip(frames, gains, strict=True)]

    assert of_file(tmp_path / "a.mp4", faded([PICTURE[:128, :160]] * (2 * count + 11)))[:7] == (0,) * 7
    assert scores_of(timed(faded(shot(seconds=(2 * count + 11) / 25, pan=0.1)))).pan == pytest.approx(0.1, rel=0.1)


def test_a_flash_a_change_of_exposure_and_a_sudden_swing_are_no_cuts():
    frames = shot(pan=0.1)
    flash = [*frames[:12], np.full_like(frames[0], 255), *frames[13:]]
    darker = [*frames[:12], *(frame // 2 for frame in frames[12:])]
    swing = [PICTURE[:64, left : left + 80] for left in (0, 1, 2, 3, 4, 22, 23, 24, 25, 26)]
    assert [scores_of(timed(video)).cuts for video in (flash, darker, swing)] == [0, 0, 0]


def test_memory_does_not_grow_with_length():
    def peak(count):
        tracemalloc.start()
        scores_of(timed((PICTURE[:16, abs(n % 80 - 40) :][:, :16] for n in range(count)), 10))
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    peak(10)
    assert peak(3000) < peak(400) + 250_000  # Under 100 bytes a frame; free lists alone vary by 100 kB.


def test_head_cameras_have_no_cuts(real_data):
    rows = sv.score(real_data / "epic/clips").rows
    assert len(rows) == 10 and all(row.scores.cuts == 0 and row.scores.motion > 0.05 for row in rows)


def test_joins_of_real_clips_are_found(real_data, tmp_path):
    from benchmarks.scores import joined

    joins = joined(sorted((real_data / "ucf101").glob("*/*"))[::19], tmp_path / "joined.avi")
    assert sv.score(tmp_path / "joined.avi").rows[0].scores.cut_seconds == pytest.approx(joins, abs=0.002)


def test_a_small_object_is_not_taken_for_noise():
    assert scores_of(timed(shot(thing=255 - THING[:6, :6]))).object_motion > 0.0005
