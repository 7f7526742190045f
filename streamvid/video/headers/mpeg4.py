"""The pictures of MPEG-4 Part 2, such as XviD, by their headers (ISO/IEC 14496-2, 6.2)."""

import re
from itertools import chain
from typing import BinaryIO, NamedTuple

import av
import numpy as np

from streamvid.video.bitstream import PLACEHOLDER_BYTES, TIME_CODE, VOP, Splitter, Unit, mpeg4_headers
from streamvid.video.boxes import read_at
from streamvid.video.container import STRICT, codec_tag, new_decoder, packet_of
from streamvid.video.headers.bits import Bits, Columns, Flags, Heads, require
from streamvid.video.headers.packets import Packets, Piece, pieces
from streamvid.video.headers.pictures import Pictures, latest, previous, sound_frames
from streamvid.video.table import Ints

_I, _P, _B = range(3)
_LAYER = re.compile(rb"\x00\x00\x01[\x20-\x2f]")
_USER_DATA = b"\x00\x00\x01\xb2"
_PACKED = re.compile(_USER_DATA + rb"DivX\d+(?:b|Build)\d+p")
_XVID, _LAVC = (re.compile(_USER_DATA + name + rb"(\d{1,4})") for name in (b"XviD", b"Lavc"))
_HEAD_BYTES, _TIME_CODE_BYTES = 16, 7
_MAX_TICKS = 0xFFFF  # Between two references. The decoder holds their distance in 16 bits.


class _Layer(NamedTuple):
    ticks_per_second: int
    tick_bits: int
    blocks: int  # In a picture.


class _Units(NamedTuple):
    """What the decoder works on for each packet."""

    offsets: Ints
    sizes: Ints
    heads: Heads  # From the picture's start code on.
    picture_bytes: Ints
    seconds: Ints  # By the time code before the picture, or -1.
    has_all_headers: Flags


def _layer(headers: bytes) -> _Layer:
    """Of a video object layer that uses none of the tools which change the header of a picture."""
    starts = [match.end() for match in _LAYER.finditer(headers)]
    require(len(starts) == 1, "it has no video object layer, or several")
    bits = Bits(headers[starts[0] :])
    require(bits.fixed(9) & 255 in (1, 17), "its profile is rare")
    version = bits.fixed(7) >> 3 if bits.fixed(1) else 1
    bits.fixed(16 * (bits.fixed(4) == 15))  # The pixels' aspect.
    if bits.fixed(1):
        bits.fixed(79 * (bits.fixed(4) & 1))  # The buffer's size.
    require(bits.fixed(3) == 1, "it is not rectangular")
    rate = bits.fixed(17) >> 1
    tick_bits = max((rate - 1).bit_length(), 1)
    bits.fixed(tick_bits * bits.fixed(1) + 1)
    across, down = (-(-(bits.fixed(14) >> 1) // 16) for _ in range(2))
    require(bits.fixed(1) == 0, "it is interlaced")
    bits.fixed(1)
    require(rate and not bits.fixed(2 if version == 1 else 3), "it has sprites, or is not 8 bits deep")
    for _ in range(2 * bits.fixed(1)):  # Quantiser matrices, which end at a 0.
        if bits.fixed(1):
            all(bits.fixed(8) for _ in range(64))
    bits.fixed(version != 1)
    require(bits.fixed(3) & 5 == 4 and not bits.fixed(1 if version == 1 else 3), "it uses rare tools")
    return _Layer(rate, tick_bits, across * down)


def _prefix(data: bytes, start: int, stop: int, headers: bytes) -> tuple[int, int, bool]:
    """What may come before a picture: the video's headers again, and a time code. Returns where it ends."""
    has_headers = data.startswith(headers, start, stop)
    at, seconds = start + len(headers) * has_headers, -1
    if data.startswith(TIME_CODE, at, stop - _TIME_CODE_BYTES):
        code = int.from_bytes(data[at + 4 : at + _TIME_CODE_BYTES])
        require(code > 1, "a time code is empty")
        at, seconds = at + _TIME_CODE_BYTES, 3600 * (code >> 19) + 60 * (code >> 13 & 63) + (code >> 6 & 63)
    return at, seconds, has_headers


def _units(piece: Piece, headers: bytes) -> _Units:
    starts, stops = piece.starts.copy(), piece.stops
    seconds, has_headers = np.full(len(starts), -1), np.full(len(starts), not headers)
    for n in np.flatnonzero(np.frombuffer(piece.data, np.uint8)[starts + 3] != VOP[3]).tolist():
        starts[n], seconds[n], has_headers[n] = _prefix(piece.data, starts.item(n), stops.item(n), headers)
    heads = piece.heads(starts, stops, _HEAD_BYTES)
    return _Units(piece.starts + piece.base, stops - piece.starts, heads, stops - starts, seconds, has_headers)


def _check_encoder(headers: bytes, tag: str) -> None:
    """The loader's decoder makes up for no encoder's faults, since it would then take damage for one of them."""
    xvid, lavc = _XVID.search(headers), _LAVC.search(headers)
    is_sound = int(xvid[1]) > 32 if xvid else int(lavc[1]) > 57 if lavc else tag == "mp4v" and _USER_DATA not in headers
    require(is_sound and tag.upper() not in ("XVIX", "UMP4"), "an old or unknown encoder made it")


def _unpacked(file: BinaryIO, packets: Packets) -> tuple[Packets, list[int]]:
    """Undo XviD's packing. Also gives the numbers of the packets that carry a B-frame behind their own picture."""
    splitter, units, carriers, is_waiting = Splitter("mpeg4", b""), list[Unit](), [], False
    for piece in pieces(file, packets):
        for start, stop in zip(piece.starts.tolist(), piece.stops.tolist(), strict=True):
            packet = piece.data[start:stop]
            offset, size, is_b_frame = unit = splitter.unit(piece.base + start, packet)
            if is_waiting:  # The decoder takes the B-frame instead. This packet waits in its turn, or is dropped.
                is_usual = is_b_frame and offset < piece.base + start and packet.startswith(VOP)
                is_waiting = len(packet) > 7 and not packet[4] & 0x40
                require(is_usual and is_waiting == (len(packet) > PLACEHOLDER_BYTES), "it is packed in a rare way")
            elif is_waiting := size < len(packet):
                carriers.append(len(units))
            units.append(unit)
    offsets, sizes, _ = np.fromiter(chain.from_iterable(units), np.int64).reshape(-1, 3).T
    return packets._replace(offsets=offsets, sizes=sizes), carriers


def _check_carriers(file: BinaryIO, extradata: bytes, packets: Packets, carriers: list[int]) -> None:
    """An error in a picture costs the B-frame that rides behind it, so those pictures are read through."""
    decoder = new_decoder("mpeg4", **STRICT, skip_idct="all")  # At a lower resolution, it would flag no flaw.
    decoder.extradata = extradata or None
    for number in sorted({0, *carriers}):
        sound_frames(decoder, packet_of(read_at(file, packets.offsets.item(number), packets.sizes.item(number))))
    sound_frames(decoder, None)


def _check_times(layer: _Layer, is_b: Flags, time_codes: Ints, more_seconds: Ints, ticks: Ints) -> None:
    """The decoder skips a B-frame whose time does not lie between those of the two references before it."""
    require(time_codes[is_b] < 0, "a B-frame has a time code")
    passed, coded = np.cumsum(more_seconds * ~is_b), latest(time_codes >= 0)
    seconds = np.maximum(time_codes[coded], 0) + passed - (passed - more_seconds)[coded]
    later = latest(~is_b)
    seconds = np.where(is_b, (seconds - more_seconds)[later] + more_seconds, seconds)
    times = seconds * layer.ticks_per_second + ticks
    start, stop = times[previous(~is_b)[later]], times[later]
    require(((start < times) & (times < stop) & (stop - start <= _MAX_TICKS))[is_b], "a B-frame is out of its time")


def pictures(file: BinaryIO, stream: av.VideoStream, packets: Packets, first: bytes) -> Pictures:
    """FFmpeg gives a frame for each coded picture whose header it accepts, whatever the rest of the packet holds."""
    decoder = stream.codec_context
    headers, extradata = mpeg4_headers(first), decoder.extradata or b""
    layer = _layer(headers or extradata)
    _check_encoder(extradata + headers, codec_tag(decoder))
    stored, carriers = packets.offsets, list[int]()
    if _PACKED.search(extradata + headers):
        packets, carriers = _unpacked(file, packets)
    parts = [_units(piece, headers) for piece in pieces(file, packets)]
    units = _Units(*map(np.concatenate, zip(*parts, strict=True)))

    fields = Columns(units.heads, 0)
    require(fields.fixed(32) == int.from_bytes(VOP), "a packet is not a picture, or its headers change")
    kinds, more_seconds = fields.fixed(2), fields.ones()
    marked, ticks, status = fields.fixed(1), fields.fixed(layer.tick_bits), fields.fixed(2)
    is_coded, is_b = status == 3, kinds == _B
    require((kinds <= _B) & (more_seconds < 32) & (marked == 1) & (status >= 2), "a picture's header is damaged")
    fields.skip(3 + (kinds == _P))
    quantiser, forward, backward = fields.fixed(5), fields.fixed(3), fields.fixed(3)
    is_valid = (quantiser > 0) & ((forward > 0) | (kinds == _I)) & ((backward > 0) | ~is_b)
    # The decoder wants half a bit for each block.
    is_valid &= 8 * units.picture_bytes >= 52 + more_seconds + layer.tick_bits + layer.blocks // 2 * ~is_b
    require(is_valid | ~is_coded, "a picture's header is damaged")

    is_key = (kinds == _I) & is_coded
    require(is_key[0], "it does not start at a keyframe")
    require(units.has_all_headers[is_key], "it has keyframes that only a trial can vouch for")
    require(is_coded[-1], "its last picture is a repeat, which the decoder shows or takes the time of")
    require(is_coded[:-1] | (packets.offsets >= stored)[1:], "a repeat makes the decoder forget a packed B-frame")
    if is_b.any():
        require(np.cumsum(is_coded & ~is_b)[is_b] > 1, "a B-frame lacks a reference")
        _check_times(layer, is_b, units.seconds, more_seconds, ticks)
    if carriers:
        _check_carriers(file, extradata, packets, carriers)
    # A reference is shown when the next one comes, and a B-frame at once.
    shown = np.flatnonzero(is_coded)
    places, references = shown.copy(), np.flatnonzero(~is_b[shown])
    places[references] = np.append(shown[references[1:]], len(kinds))
    return Pictures(shown[np.argsort(places, kind="stable")], units.offsets, units.sizes, is_b, is_key)
