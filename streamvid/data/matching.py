"""Which stored video, and which of its frames, each row of a list means."""

import logging
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamvid.data.lists import Annotations
from streamvid.data.rows import WHOLE
from streamvid.data.spans import frames_between
from streamvid.data.videos import Ints, Videos
from streamvid.errors import InputError
from streamvid.labels import Finder, class_key, is_video
from streamvid.shards import cut_of
from streamvid.video.encode import EARLY_SECONDS

Span = tuple[float, float]

_OVERRUN_SECONDS = 0.5  # People round an action's end up, and a file's sound may outlast its pictures.


class Matches(NamedTuple):
    """One entry for each pair of a list's row and a video, in the order of the videos and then of the list."""

    lines: Ints
    ids: Ints
    spans: Ints
    seconds: NDArray[np.float64]  # (n, 2): as listed, but from the video's own start; NaN for a whole video.

    def take(self, places: Any) -> "Matches":
        return Matches(self.lines[places], self.ids[places], self.spans[places], self.seconds[places])


def _sources(listed: Annotations, known: dict[str, list[int]]) -> list[str | None]:
    find, found, claimed = Finder(listed.file.parent, list(known)), dict[str, str | None](), dict[str, str]()
    for place, path in zip(listed.places, listed.paths, strict=True):
        if path in found:
            continue
        sources = [path] if path in known else find(path, listed.file.parent) if path else []
        if len(sources) > 1:
            raise InputError(f"{place}: {path} could be {sources[0]} or {sources[1]}. Give its whole path.")
        if not sources and (parts := path.replace("\\", "/").split("/")):
            # The path may start above the packed folder. Then all such paths must start alike.
            cut = next((cut for cut in range(1, len(parts)) if "/".join(parts[cut:]) in known), None)
            if cut is not None:
                sources = ["/".join(parts[cut:])]
                if (other := claimed.setdefault(sources[0], path)) != path:
                    raise InputError(f"{place}: both {path} and {other} could be {sources[0]}. List only that one.")
        found[path] = sources[0] if sources else None
    # A longer path is another video's if the list also has the stored one.
    exact = {source for path, source in found.items() if claimed.get(source or "") != path}
    return [None if claimed.get((source := found[p]) or "") == p and source in exact else source for p in listed.paths]


def _title(path: str) -> str:
    """Equal for paths that differ in their folders, file ending or spelling."""
    name = path.replace("\\", "/").rpartition("/")[2]
    return class_key(name.rpartition(".")[0] if is_video(name) else name)


def _refuse_near_misses(listed: Annotations, sources: list[str | None], known: Collection[str]) -> None:
    """A list may name more than the dataset has. But a row that was meant for one of its videos must not be lost."""
    titles, named = {source: _title(source) for source in known}, set(sources)
    uses = Counter([*titles.values(), *map(_title, set(listed.paths))])
    passed_over = {title: source for source, title in titles.items() if source not in named and uses[title] == 2}
    for place, path, source in zip(listed.places, listed.paths, sources, strict=True):
        if source is None and (meant := passed_over.get(_title(path))):
            raise InputError(f"{place}: {path} is not in the dataset, but could mean {meant}. Mend or remove the row.")


def recording_times(videos: Videos, ids: list[int]) -> dict[int, Span]:
    """For those videos that `pack` cut out of a recording, their times in it."""
    stamped = np.repeat([index.stamp is not None for index in videos.indexes], list(map(len, videos.indexes)))
    packed = np.array(ids, np.int64)[stamped[ids]]
    fields = videos.fields(packed)
    cuts = (cut_of({name: column[place] for name, column in fields.items()}) for place in range(len(packed)))
    return {video: cut for video, cut in zip(packed.tolist(), cuts, strict=True) if cut}


def _in_clips(span: Span, ids: list[int], cuts: dict[int, Span], place: str) -> list[tuple[int, Span | None]]:
    """A recording's times mean the clip that was cut at them, or else a span of the first clip that holds them."""
    if same := [video for video in ids if np.abs(np.subtract(cuts[video], span)).max() <= EARLY_SECONDS]:
        return [(video, None) for video in same]
    for video in ids:
        start, stop = cuts[video]
        if start - EARLY_SECONDS <= span[0] < stop and span[1] <= stop + _OVERRUN_SECONDS:
            return [(video, (max(span[0] - start, 0), span[1] - start))]
    raise InputError(
        f"{place}: that recording was packed as clips, and none of them holds {span[0]:g} to {span[1]:g} s. "
        "Pack it whole, with --column start=none."
    )


def _pairs(listed: Annotations, videos: Videos) -> Iterator[tuple[int, int, Span | None]]:
    """(line, video, seconds in that video)."""
    known = defaultdict[str, list[int]](list)
    for video, path in enumerate(videos.sources()):
        known[path].append(video)
    sources = _sources(listed, dict(known))
    if unmatched := [line for line, source in enumerate(sources) if source is None]:
        place, path = listed.places[unmatched[0]], listed.paths[unmatched[0]]
        if len(unmatched) == len(sources):
            raise InputError(
                f"{listed.file} names no video of the dataset. It has paths such as {path!r}, and the dataset has "
                f"{next(iter(known))!r}."
            )
        _refuse_near_misses(listed, sources, known)
        message = "%s row(s) name no video of the dataset, and are left out. The first is %s: %r."
        logging.getLogger("streamvid").warning(message, f"{len(unmatched):,}", place, path)
    unsure = {s for s, span in zip(sources, listed.seconds, strict=True) if s and (span or len(known[s]) > 1)}
    cuts, sizes = (
        recording_times(videos, [v for s in unsure for v in known[s]]),
        videos.stored("video_size", np.arange(len(videos))),
    )
    for line, (source, span) in enumerate(zip(sources, listed.seconds, strict=True)):
        if source is None:
            continue
        ids = known[source]
        are_cuts = bool(cuts) and all(video in cuts for video in ids)
        if len(ids) > 1 and not are_cuts and len(set(sizes[ids].tolist())) > 1:
            raise InputError(
                f"{listed.places[line]}: {len(ids)} different videos have the path {source}. "
                "Annotate each set of shards by itself, and then mix them."
            )
        found = _in_clips(span, ids, cuts, listed.places[line]) if span and are_cuts else ((v, span) for v in ids)
        for video, seconds in found:
            yield line, video, seconds


def match(listed: Annotations, videos: Videos, wanted: Ints) -> Matches:
    """The matches with the videos `wanted`."""
    is_wanted = np.zeros(len(videos), bool)
    is_wanted[wanted] = True
    pairs = [pair for pair in _pairs(listed, videos) if is_wanted[pair[1]]]
    if not pairs:
        raise InputError(f"{listed.file} names no video of the dataset: its videos are not among these rows.")
    lines, ids = (np.array([pair[column] for pair in pairs]) for column in (0, 1))
    spans = np.tile(np.array([0, WHOLE]), (len(pairs), 1))
    timed = np.flatnonzero([pair[2] is not None for pair in pairs])
    seconds = np.array([pair[2] for pair in pairs if pair[2] is not None], np.float64)
    for places, times in videos.times(ids[timed]):
        starts, ends = seconds[places].T
        if len(too_late := places[(starts >= times[-1]) | (ends > times[-1] + _OVERRUN_SECONDS)]):
            past = too_late[0]
            raise InputError(
                f"{listed.places[lines[timed[past]]]}: the span from {seconds[past, 0]:g} to {seconds[past, 1]:g} s "
                f"runs past the end of {listed.paths[lines[timed[past]]]}, which lasts {times[-1]:.2f} s."
            )
        spans[timed[places]] = frames_between(times, seconds[places])
    order = np.argsort(ids, kind="stable")
    listed_seconds = np.full(spans.shape, np.nan)
    listed_seconds[timed] = seconds.reshape(-1, 2)
    return Matches(lines, ids, spans, listed_seconds).take(order)
