"""Getting a video ready to be stored: scanning it, and encoding it again where it is resized or cut."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from streamvid.shards.content import content_of
from streamvid.shards.videos import video_facts
from streamvid.shards.writer import VideoFacts
from streamvid.video import WHOLE, damage_note, scan, transcode


class Ready(NamedTuple):
    path: Path
    facts: VideoFacts
    notes: tuple[str, ...] = ()  # What the user should know of it. Any may be empty.
    source_content: int | None = None  # Set if `path` was made from the source, and is to be deleted once it is stored.


def prepare_video(
    video: Path, short_side: int | None, cuts: Sequence[tuple[tuple[float, float], Path]], *, tone_map: bool = True
) -> list[Ready | str]:
    """The video as it is or, given a `short_side`, each span of seconds encoded to its path.

    A string says why a span has no frames. A video that does not decode raises VideoError.
    """
    with video.open("rb") as file:
        if short_side is None:
            table = scan(file)
            return [Ready(video, video_facts(table), (damage_note(len(table), table.lost, table.flawed),))]
        spans, paths = zip(*cuts, strict=True)
        written, damage = transcode(file, spans, paths, short_side, tone_map=tone_map)
    with video.open("rb") as file:
        content = content_of(file)
    damage = f"its recording is {damage}" if damage and spans[0] != WHOLE else damage
    outcomes: list[Ready | str] = []
    for path, cut in zip(paths, written, strict=True):
        if not cut.frames:
            outcomes.append(cut.note)
            continue
        with path.open("rb") as clip:
            outcomes.append(Ready(path, video_facts(scan(clip)), (cut.note, damage), content))
        damage = ""
    return outcomes
