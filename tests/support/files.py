"""Changing finished video files, and loading them by every route."""

import struct

import av
import numpy as np

import streamvid as sv
from shards_tool.__main__ import main
from streamvid.video.container import ANY_METADATA
from tests.support.commands import succeeds


def change_box(path, name, change):
    """Replace the last MP4 box of this name by `change(box)`, and mend the sizes around it. The index comes last."""
    data = bytearray(path.read_bytes())
    start = data.rindex(name) - 4
    (size,) = struct.unpack_from(">I", data, start)
    new = bytearray(change(bytes(data[start : start + size])))
    struct.pack_into(">I", new, 0, len(new))
    for outer in b"moov", b"trak", b"edts", b"mdia", b"minf", b"stbl", b"stsd":
        at = data.rfind(outer, 0, start) - 4
        if at >= 0 and start < at + (around := struct.unpack_from(">I", data, at)[0]):
            struct.pack_into(">I", data, at, around + len(new) - size)
    path.write_bytes(data[:start] + new + data[start + size :])
    return path


def remux(source, target, stamp=None):
    """`stamp` makes each packet's timestamps from its number."""
    with av.open(str(source)) as old, av.open(str(target), "w") as new:
        stream = new.add_stream_from_template(old.streams.video[0], opaque=True)
        for number, packet in enumerate(old.demux(video=0)):
            if packet.size:
                if stamp:
                    packet.pts = packet.dts = stamp(number)
                packet.stream = stream
                new.mux(packet)
    return target


def overwrite_packets(path, numbers, start=0.0, filler=bytes):
    """From a share `start` of each on."""
    data = bytearray(path.read_bytes())
    with av.open(str(path)) as container:
        packets = [(packet.pos, bytes(packet)) for packet in container.demux(video=0)]
    for position, content in map(packets.__getitem__, numbers):
        at, kept = data.index(content, position), int(start * len(content))
        data[at + kept : at + len(content)] = filler(len(content) - kept)
    path.write_bytes(data)
    return path


def wipe_packets(path, first, stop):
    """Zero these packets, and the container's own bytes between them, from the middle of the one before."""
    data = bytearray(path.read_bytes())
    with av.open(str(path)) as container:
        places = [packet.pos for packet in container.demux(video=0)]
    start, end = (places[first - 1] + places[first]) // 2, (places[stop - 1] + places[stop]) // 2
    if path.suffix == ".ts":  # A broadcast loses whole pieces of 188 bytes.
        path.write_bytes(data[: start // 188 * 188] + data[places[stop] :])
    else:
        path.write_bytes(data[:start] + bytes(end - start) + data[end:])
    return path


def played(path, **size):
    """The oracle: PyAV's sequential decode, going on after errors, as (T, 3, H, W)."""
    frames = []
    with av.open(str(path), **ANY_METADATA) as container:
        container.streams.video[0].thread_count = 1
        for packet in container.demux(video=0):
            try:
                frames += [frame.to_ndarray(format="rgb24", **size) for frame in packet.decode()]
            except av.FFmpegError:
                continue
    return np.stack(frames).transpose(0, 3, 1, 2)


def packed(folder, *options):
    out = folder.with_name("-".join(map(str, ["shards", folder.name, *options])))
    succeeds(main, "pack", folder, "--out", out, "--shards", 1, "--workers", 1, *options)
    return out


def routes(folder, side):
    """A folder's videos as they lie, packed, and resized."""
    return {"folder": folder, "packed": packed(folder), "resized": packed(folder, "--resize", side)}


def load(source, sampler=None, *, tone_map=True, **options):
    """The first video's batch."""
    data = sv.Dataset(source, tone_map=tone_map)
    return next(iter(sv.Loader(data, sampler or sv.EveryFrame(), **{"workers": 0, "device": "cpu"} | options)))


def frames(source, sampler=None, **options):
    return load(source, sampler, **options)["rgb"][0].numpy().astype(int)


def each_alone(source, count, **options):
    """The first video's frames, each fetched by itself."""
    samplers = (sv.Clip(1, at=min((number + 0.5) / max(count - 1, 1), 1)) for number in range(count))
    return np.concatenate([frames(source, sampler, **options) for sampler in samplers])
