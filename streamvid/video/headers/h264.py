"""The pictures of H.264, by the headers of their slices (ITU-T H.264, 7.3 and 8.2.1)."""

import re
from typing import BinaryIO, NamedTuple

import av
import numpy as np

from streamvid.video.headers import nal
from streamvid.video.headers.bits import Bits, Columns, require
from streamvid.video.headers.packets import Packets
from streamvid.video.headers.pictures import Pictures, display_order, latest, order_counts, previous

_IDR = 5
_ROLES = np.zeros(256, np.int64)  # By a unit's first byte.
for _role, _types in (nal.SLICE, (1, _IDR)), (nal.NOTE, (6, 9, 10, 11, 12)), (nal.PARAMETERS, (7, 8)):
    _ROLES[np.add.outer((0, 32, 64, 96), _types)] = _role
_PLAIN_PROFILES, _HIGH_PROFILES = (66, 77), (100, 110, 122, 244)
_X264_BUILD = re.compile(rb"x264 - core (\d{1,4})")


class _Sequence(NamedTuple):
    has_full_chroma: bool
    number_bits: int  # Of frame_num.
    count_bits: int  # Of pic_order_cnt_lsb, or 0 if pictures are shown as they come.
    may_have_fields: bool


def _skip_scaling_list(bits: Bits, size: int) -> None:
    scale = 8
    for _ in range(size):
        code = bits.golomb()
        if not (scale := (scale + ((code + 1) // 2 if code % 2 else -code // 2)) % 256):
            return


def _sequence(unit: bytes) -> _Sequence:
    bits, chroma = Bits(nal.unescaped(unit[1:])), 1
    profile = bits.fixed(24) >> 16
    require(profile in _PLAIN_PROFILES + _HIGH_PROFILES, "its profile is rare")
    bits.golomb()
    if profile in _HIGH_PROFILES:
        chroma = bits.golomb(3)
        require(chroma < 3 or not bits.fixed(1), "its colour planes are coded apart")
        bits.skip_golombs(2)
        for number in range((12 if chroma == 3 else 8) if bits.fixed(2) & 1 else 0):
            if bits.fixed(1):
                _skip_scaling_list(bits, 16 if number < 6 else 64)
    number_bits, order_type = bits.golomb(12) + 4, bits.golomb(2)
    require(order_type != 1, "its order is coded as a cycle")
    count_bits = bits.golomb(12) + 4 if order_type == 0 else 0
    bits.golomb()
    bits.fixed(1)
    bits.skip_golombs(2)
    return _Sequence(chroma == 3, number_bits, count_bits, not bits.fixed(1))


def _counts_bottom_fields(unit: bytes) -> bool:
    """A picture parameter set's bottom_field_pic_order_in_frame_present_flag."""
    bits = Bits(nal.unescaped(unit[1:]))
    bits.skip_golombs(2)
    return bool(bits.fixed(2) & 1)


def _parameters(record: bytes) -> tuple[_Sequence, bool]:
    require(len(record) > 6 and record[0] == 1 and record[4] & 3 == 3, "its units have no 32-bit lengths")
    sequences, at = nal.listed_units(record, 6, record[5] & 31)
    bottoms = set(map(_counts_bottom_fields, nal.listed_units(record, at + 1, sum(record[at : at + 1]))[0]))
    require(len(sequences) == len(bottoms) == 1, "it has several kinds of parameter set")
    return _sequence(sequences[0]), bottoms.pop()


def pictures(file: BinaryIO, stream: av.VideoStream, packets: Packets, first: bytes) -> Pictures:
    """Once FFmpeg accepts a picture's first header, it gives a frame, whatever the rest of the packet holds."""
    record = stream.codec_context.extradata or b""
    sequence, counts_bottoms = _parameters(record)
    # The decoder makes up for the faults of an old x264 only if it has seen the first packet, which names it.
    build = _X264_BUILD.search(first)
    require(not build or int(build[1]) > (150 if sequence.has_full_chroma else 43), "an old x264 made it")
    heads, owners, leads, first_bytes = nal.read_slices(file, packets, record, _ROLES.take)
    nal.check_with_decoder("h264", record, heads, "all")

    is_idr, is_reference = heads[:, 0] & 31 == _IDR, heads[:, 0] >= 32
    fields = Columns(nal.unescaped_heads(heads), 8)
    first_block, _, _ = fields.golomb(), fields.golomb(), fields.golomb()
    numbers = fields.fixed(sequence.number_bits)
    require(not sequence.may_have_fields or not fields.fixed(1).any(), "its fields are coded apart")
    fields.golomb(is_idr)
    counts = fields.fixed(sequence.count_bits)
    bottoms = fields.golomb() if counts_bottoms and sequence.count_bits else 0 * counts
    fields.finish()
    require(np.where(leads, first_block == 0, np.diff(first_block, prepend=0) > 0), "a packet is not one picture")
    identity = ((numbers << 16 | counts) << 2) + 2 * is_idr + is_reference
    require(identity == identity[leads][owners], "a picture's slices disagree")

    is_idr, is_reference, numbers, counts = is_idr[leads], is_reference[leads], numbers[leads], counts[leads]
    require(is_idr[0] and is_reference[is_idr].all(), "it does not start at an IDR picture")
    require(is_idr[packets.flagged], "it has keyframes that only a trial can vouch for")
    due = (numbers[previous(is_reference)] + 1) % (1 << sequence.number_bits)
    require(numbers == due * ~is_idr, "a reference picture is missing")
    if sequence.count_bits:
        bottoms = bottoms[leads]
        counts = order_counts(counts, sequence.count_bits, is_reference) - bottoms // 2 * (1 - bottoms % 2)
    else:
        counts = np.arange(len(counts))
    require(counts >= counts[latest(is_idr)], "a picture is shown before its IDR picture")
    return Pictures(display_order(is_idr, counts), packets.offsets, packets.sizes, first_bytes < 32, is_idr)
