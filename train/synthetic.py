"""Generated videos whose classes differ by motion alone, for the demo and the benchmarks."""

import csv
from collections.abc import Iterable, Iterator
from pathlib import Path

import av
import cv2
import numpy as np
from numpy.typing import NDArray

Image = NDArray[np.uint8]
# Per frame: (pixels right, pixels down, growth, degrees anticlockwise), for a frame of height 100. No class is
# another's mirror image, since training flips clips.
MOTIONS = {"rise": (0, -1.2, 0, 0), "fall": (0, 1.2, 0, 0), "grow": (0, 0, 0.025, 0), "spin": (0, 0, 0, 5)}
RIMS = {"white": (250, 250, 250), "red": (250, 20, 20)}


def texture(rng: np.random.Generator, height: int, width: int) -> Image:
    """Smooth colour with blots of many sizes, so that there are corners to track."""
    image = cv2.resize(rng.integers(40, 216, (4, 5, 3), np.uint8), (width, height), interpolation=cv2.INTER_CUBIC)
    for _ in range(height * width // 150):
        x, y, side = int(rng.integers(width)), int(rng.integers(height)), int(2 + rng.exponential(4))
        patch = image[y : y + side, x : x + side]
        patch[:] = np.clip(patch + rng.normal(0, 28) + rng.normal(0, 10, 3), 0, 255)
    return cv2.GaussianBlur(image, (0, 0), 0.7)


def moving_object(
    rng: np.random.Generator,
    motion: str,
    frames: int,
    backdrop: Image,
    unit: float,
    rim: tuple[int, int, int] = RIMS["white"],
) -> Iterator[Image]:
    """A textured disc that moves over the middle of a still backdrop. `unit` is a hundredth of a view's height."""
    height, width = backdrop.shape[:2]
    radius = round(rng.uniform(22, 30) * unit)
    disc = np.dstack([texture(rng, 2 * radius, 2 * radius), np.zeros((2 * radius, 2 * radius), np.uint8)])
    cv2.circle(disc, (radius, radius), radius - 2, (*rim, 255), max(radius // 5, 2))
    disc[np.hypot(*np.ogrid[-radius:radius, -radius:radius]) < radius - 1, 3] = 255
    right, down, growth, degrees = np.multiply(MOTIONS[motion], rng.uniform(0.7, 1.3) * 32 / frames)
    degrees *= rng.choice([-1, 1])
    middle = np.array([width, height]) / 2 + rng.uniform(-10, 10, 2) * unit
    for time in np.arange(frames) - frames / 2:
        matrix = cv2.getRotationMatrix2D((radius, radius), degrees * time, np.exp(growth * time))
        matrix[:, 2] += middle + np.array([right, down]) * time * unit - radius
        layer = cv2.warpAffine(disc, matrix, (width, height))
        cover = layer[..., 3].astype(np.float32) / 255
        yield cv2.blendLinear(cv2.cvtColor(layer, cv2.COLOR_RGBA2RGB), backdrop, cover, 1 - cover)


def encode(path: Path, frames: Iterable[Image], *, codec: str = "libx264", fps: int = 30, **options: str) -> None:
    """Write RGB frames as a video file. `options` go to the encoder."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        defaults = {"preset": "veryfast", "crf": "20"} if codec == "libx264" else {}
        stream = container.add_stream(codec, rate=fps, options=defaults | options)
        assert isinstance(stream, av.VideoStream)
        for number, pixels in enumerate(frames):
            if number == 0:
                stream.codec_context.height, stream.codec_context.width = pixels.shape[:2]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, format="rgb24")))
        container.mux(stream.encode())


def write_action_clips(
    folder: Path, *, groups: int = 25, frames: int = 32, size: tuple[int, int] = (96, 128), seed: int = 0
) -> None:
    """One clip per class and group, filmed by a still camera, and named like UCF101's."""
    rng = np.random.default_rng(seed)
    for motion in MOTIONS:
        for group in range(1, groups + 1):
            clip = moving_object(rng, motion, frames, texture(rng, *size), size[0] / 100)
            encode(folder / motion / f"v_{motion}_g{group:02d}_c01.mp4", clip)


def head_camera(
    rng: np.random.Generator, frames: Iterable[Image], size: tuple[int, int], shake: float
) -> Iterator[Image]:
    """The middle of each frame, seen by a camera that sways and rolls. `shake` is its reach, in heights."""
    height, width = size
    rates, phases = rng.uniform(0.08, 0.3, (2, 3)), rng.uniform(0, 2 * np.pi, (2, 3))
    for time, frame in enumerate(frames):
        right, down, roll = np.sin(rates * time + phases).mean(0) * shake
        middle = np.array(frame.shape[1::-1]) / 2
        matrix = cv2.getRotationMatrix2D(tuple(middle), 20 * roll, 1)
        matrix[:, 2] += np.array([width / 2 + right * height, height / 2 + down * height]) - middle
        yield cv2.warpAffine(frame, matrix, (width, height), borderMode=cv2.BORDER_REFLECT)


def write_kitchen(
    folder: Path, actions: dict[str, int], *, frames: int = 48, size: tuple[int, int] = (96, 128), seed: int = 0
) -> None:
    """Head-camera recordings with annotations in EPIC-KITCHENS-100's form: the motion is the verb, the rim the noun.

    `actions` says how many each file has, by the end of its name: "train", "validation" or "test".
    """
    rng, fps, verbs, nouns = np.random.default_rng(seed), 30, list(MOTIONS), list(RIMS)

    def recording(labels: list[tuple[int, int]]) -> Iterator[Image]:
        for verb, noun in labels:
            scene = moving_object(
                rng, verbs[verb], frames, texture(rng, *np.multiply(size, 3) // 2), size[0] / 130, RIMS[nouns[noun]]
            )
            yield from head_camera(rng, scene, size, shake=0.25)

    for person, (split, count) in enumerate(actions.items(), 1):
        video_id, labels = f"P{person:02d}_01", [(i % len(verbs), i // len(verbs) % len(nouns)) for i in range(count)]
        encode(folder / f"P{person:02d}" / f"{video_id}.MP4", recording(labels), fps=fps)
        with (folder / f"EPIC_100_{split}.csv").open("w", newline="") as file:
            table = csv.writer(file)
            table.writerow(
                ["narration_id", "video_id", "start_timestamp", "stop_timestamp", "verb_class", "noun_class"]
            )
            table.writerows(
                [f"{video_id}_{i}", video_id, i * frames / fps, (i + 1) * frames / fps, *pair]
                for i, pair in enumerate(labels)
            )
    for label, names in ("verb", verbs), ("noun", nouns):
        (folder / f"EPIC_100_{label}_classes.csv").write_text(
            "id,key\n" + "".join(f"{i},{name}\n" for i, name in enumerate(names))
        )
