"""The NAL units that the packets of H.264 and HEVC are chains of."""

from typing import BinaryIO, NamedTuple

import numpy as np

from streamvid.video.headers.bits import Flags, Heads, require
from streamvid.video.headers.packets import Packets, Piece, pieces
from streamvid.video.table import Ints, steps_of

SLICE, NOTE, PARAMETERS = 1, 2, 3  # What a type of unit may be. Any other type is 0, and proves nothing.
_CACHED_WORDS = 1 << 16
_MAX_UNITS = 256  # In a packet.
_MAX_HELD_BYTES = 1 << 27  # The heads of a video's slices.


class Slices(NamedTuple):
    heads: Heads
    packets: Ints  # The packet of each slice.
    leads: Flags  # Whether it is the first in its packet.
    first_bytes: Ints  # Per packet, the bitwise or of the first bytes of all its units.


def unescaped(unit: bytes) -> bytes:
    return unit.replace(b"\0\0\3", b"\0\0")


def unescaped_heads(heads: Heads) -> Heads:
    flat, width = heads.ravel(), heads.shape[1]
    threes = np.flatnonzero(flat[2:] == 3)
    if rows := set((threes[(flat[threes] | flat[threes + 1]) == 0] // width).tolist()):
        heads = heads.copy()
    for row in rows:
        heads[row] = np.frombuffer(unescaped(heads[row].tobytes()).ljust(width, b"\0"), np.uint8)
    return heads


def listed_units(record: bytes, at: int, count: int) -> tuple[list[bytes], int]:
    """So many units of a configuration record, each behind its length, and where they end."""
    units = []
    for _ in range(count):
        start, at = at + 2, at + 2 + int.from_bytes(record[at : at + 2])
        require(start + 2 <= at <= len(record), "the configuration record is cut short")
        units.append(record[start:at])
    return units, at


def _units(piece: Piece) -> tuple[Ints, Ints, Ints]:
    """Each unit's start, stop and packet, in the order of the file. All packets are followed side by side."""
    lengths = np.ndarray(len(piece.data) - 3, ">u4", piece.data, strides=(1,))
    at, ends, numbers, found = piece.starts, piece.stops, np.arange(len(piece.starts)), list[tuple[Ints, Ints, Ints]]()
    while len(at):
        stops = at + 4 + lengths[at]
        require(len(found) < _MAX_UNITS and ((at + 4 < stops) & (stops <= ends)).all(), "a packet's chain is broken")
        found.append((at + 4, stops, numbers))
        more = stops < ends
        at, ends, numbers = stops[more], ends[more], numbers[more]
    starts, stops, numbers = map(np.concatenate, zip(*found, strict=True))
    order = starts.argsort(kind="stable")
    return starts[order], stops[order], numbers[order] + piece.first


def _has_start_code(piece: Piece, starts: Ints, stops: Ints) -> bool:
    """Whether a unit holds 0, 0 and then 1 or 2. FFmpeg ends it there, and takes what follows for another."""
    data = np.frombuffer(piece.data, np.uint8)
    # Two of the three bytes make a word, and words are searched five times as fast as `bytes.find` would.
    words = np.frombuffer(piece.data, "<u2", (stops.item(-1) + 1) // 2)
    blocks = range(0, len(words), _CACHED_WORDS)
    near = 2 * np.concatenate([at + (words[at : at + _CACHED_WORDS] & 0xFCFF == 0).nonzero()[0] for at in blocks])
    places = np.concatenate((near - 1, near))
    places = places[((data[places] | data[places + 1]) == 0) & (data[places + 2] - 1 < 2)]
    units = starts.searchsorted(places, "right") - 1
    return bool(((units >= 0) & (places + 3 <= stops[units])).any())


def read_slices(file: BinaryIO, packets: Packets, record: bytes, role_of: Ints, width: int) -> Slices:
    """The slices of all packets. `role_of` says what units are by their first bytes; `record` has the parameters."""
    heads, owners, first_bytes, held = [], [], np.zeros(len(packets.offsets), np.int64), 0
    for piece in pieces(file, packets):
        starts, stops, numbers = _units(piece)
        require(not _has_start_code(piece, starts, stops), "a unit holds a start code")
        firsts = np.frombuffer(piece.data, np.uint8)[starts].astype(np.int64)
        roles = role_of[firsts]
        require(roles > 0, "it has a rare type of unit")
        for start, stop in zip(starts[roles == PARAMETERS].tolist(), stops[roles == PARAMETERS].tolist(), strict=True):
            require(stop - start > 2 and piece.data[start:stop].rstrip(b"\0") in record, "its parameters change")
        np.bitwise_or.at(first_bytes, numbers, firsts)
        is_slice = roles == SLICE
        heads.append(piece.heads(starts[is_slice], stops[is_slice], width))
        owners.append(numbers[is_slice])
        require((held := held + heads[-1].size) <= _MAX_HELD_BYTES, "it has too many slices")
    numbers = np.concatenate(owners)
    leads = steps_of(numbers, -1) > 0
    require(leads.sum() == len(packets.offsets), "a packet has no picture")
    return Slices(np.concatenate(heads), numbers, leads, first_bytes)
