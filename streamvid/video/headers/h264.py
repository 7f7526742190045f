"""The pictures of H.264, by the headers of their slices (ITU-T H.264, 7.3 and 8.2.1)."""

import re
from typing import Any, BinaryIO, NamedTuple

import av
import numpy as np
from numpy.typing import NDArray

from streamvid.video.headers import nal
from streamvid.video.headers.bits import Bits, Columns, Flags, Unproven, require
from streamvid.video.headers.packets import Packets
from streamvid.video.headers.pictures import Pictures, display_order, latest, order_counts, previous
from streamvid.video.table import Ints, steps_of

_IDR, _P, _B, _I = 5, 0, 1, 2
_HEAD_BYTES, _MAX_REFERENCES, _MAX_MARKINGS = 64, 16, 32
_DAMAGED = "a slice's header is damaged"
_ROLES = np.zeros(256, np.int64)  # By a unit's first byte.
for _role, _types in (nal.SLICE, (1, _IDR)), (nal.NOTE, (6, 9, 10, 11, 12)), (nal.PARAMETERS, (7, 8)):
    _ROLES[np.add.outer((0, 32, 64, 96), _types)] = _role
_PLAIN_PROFILES, _HIGH_PROFILES = (66, 77), (100, 110, 122, 244)
_X264_BUILD = re.compile(rb"x264 - core (\d{1,4})")


class _Sequence(NamedTuple):
    chroma: int  # 0 for grey, up to 3 for 4:4:4.
    extra_bits: int  # Of a sample, above 8.
    number_bits: int  # Of frame_num.
    count_bits: int  # Of pic_order_cnt_lsb, or 0 if pictures are shown as they come.
    references: int  # The most that are kept.
    may_have_fields: bool


class _Settings(NamedTuple):
    """A picture parameter set or, with arrays, that of each slice."""

    cabac: Any
    counts_bottoms: Any
    earlier_references: Any
    later_references: Any
    weighs_p: Any
    weighs_b: Any
    quantiser: Any
    controls_filter: Any


def _signed(code: Any) -> Any:
    return (code + 1) // 2 * (2 * (code & 1) - 1)


def _skip_scaling_list(bits: Bits, size: int) -> None:
    scale = 8
    for _ in range(size):
        if not (scale := (scale + _signed(bits.golomb())) % 256):
            return


def _sequence(unit: bytes) -> _Sequence:
    bits, chroma, extra_bits = Bits(nal.unescaped(unit[1:])), 1, 0
    profile = bits.fixed(24) >> 16
    require(profile in _PLAIN_PROFILES + _HIGH_PROFILES, "its profile is rare")
    bits.golomb()
    if profile in _HIGH_PROFILES:
        chroma = bits.golomb(3)
        require(chroma < 3 or not bits.fixed(1), "its colour planes are coded apart")
        extra_bits, _ = bits.golomb(6), bits.golomb()
        for number in range((12 if chroma == 3 else 8) if bits.fixed(2) & 1 else 0):
            if bits.fixed(1):
                _skip_scaling_list(bits, 16 if number < 6 else 64)
    number_bits, order_type = bits.golomb(12) + 4, bits.golomb(2)
    require(order_type != 1, "its order is coded as a cycle")
    count_bits = bits.golomb(12) + 4 if order_type == 0 else 0
    references, _ = bits.golomb(_MAX_REFERENCES), bits.fixed(1)
    bits.skip_golombs(2)
    may_have_fields = not bits.fixed(1)
    bits.fixed(1 + may_have_fields)
    bits.skip_golombs(4 * bits.fixed(1))
    if bits.fixed(1) and bits.fixed(1) and bits.fixed(8) == 255:
        # For an absurd aspect, FFmpeg starts anew at every picture, and loses those that need another.
        across, down = bits.fixed(16), bits.fixed(16)
        require(max(across, down) <= 8 * min(across, down), "its pixels have an absurd shape")
    return _Sequence(chroma, extra_bits, number_bits, count_bits, references, may_have_fields)


def _settings(unit: bytes) -> tuple[int, _Settings]:
    bits = Bits(nal.unescaped(unit[1:]))
    number, _, cabac, counts_bottoms = bits.golomb(255), bits.golomb(), bits.fixed(1), bits.fixed(1)
    require(bits.golomb() == 0, "it has groups of slices")
    references = bits.golomb(31) + 1, bits.golomb(31) + 1
    weighs, quantiser = (bits.fixed(1), bits.fixed(2) == 1), 26 + _signed(bits.golomb(255))
    bits.skip_golombs(2)
    controls_filter = bits.fixed(2) >> 1
    require(not bits.fixed(1), "it has redundant slices")
    return number, _Settings(cabac, counts_bottoms, *references, *weighs, quantiser, controls_filter)


def _parameters(record: bytes) -> tuple[_Sequence, NDArray[np.int16]]:
    """The sequence, and a row of _Settings for each number. Those of numbers that have none are -1."""
    require(len(record) > 6 and record[0] == 1 and record[4] & 3 == 3, "its units have no 32-bit lengths")
    sequences, at = nal.listed_units(record, 6, record[5] & 31)
    require(len(sequences) == 1, "it has several sequence parameter sets")
    rows = np.full((257, len(_Settings._fields)), -1, np.int16)
    for number, settings in map(_settings, nal.listed_units(record, at + 1, sum(record[at : at + 1]))[0]):
        rows[number] = settings
    return _sequence(sequences[0]), rows


def _check_reordering(fields: Columns, sequence: _Sequence, references: Ints) -> None:
    """Of one list of so many references."""
    goes_on = references > 0
    while goes_on.any():
        operations = fields.golomb(goes_on)
        goes_on, references = goes_on & (operations != 3), references - 1
        is_valid = (operations < 3) & (references >= 0) & (fields.golomb(goes_on) < 1 << sequence.number_bits)
        require(is_valid | ~goes_on, _DAMAGED)


def _check_weights(fields: Columns, sequence: _Sequence, references: Ints) -> None:
    for _ in range(2 if sequence.chroma else 1):
        require(fields.golomb() < 8, _DAMAGED)
    for number in range(references.max(initial=0)):
        for values in (2, 4) if sequence.chroma else (2,):
            with fields.only(fields.fixed(1, number < references) > 0) as rows:
                for _ in range(values if len(rows) else 0):
                    require(((codes := fields.golomb()) < 255) | (codes == 256), _DAMAGED)


def _check_marking(fields: Columns) -> None:
    operations = fields.golomb()
    for _ in range(_MAX_MARKINGS):
        if not operations.any():
            return
        require((operations < 7) & (operations != 5), "it restarts its order in mid-stream")
        fields.golomb((operations == 1) | (operations == 3))
        require(fields.golomb(operations > 1) <= _MAX_REFERENCES, _DAMAGED)
        operations = fields.golomb(operations > 0)
    raise Unproven(_DAMAGED)


def _check_the_rest(
    fields: Columns, sequence: _Sequence, settings: _Settings, kinds: Ints, is_idr: Flags, is_reference: Flags
) -> None:
    """All of a header behind the order count. It says nothing of the table, but FFmpeg drops a frame for any fault."""
    is_b, is_predicted = kinds == _B, kinds != _I
    fields.skip(is_b)
    has_own = fields.fixed(1, is_predicted) > 0
    earlier = np.where(has_own, fields.golomb(has_own) + 1, settings.earlier_references) * is_predicted
    later = np.where(has_own, fields.golomb(has_own & is_b) + 1, settings.later_references) * is_b
    for references in earlier, later:
        require(references <= _MAX_REFERENCES, _DAMAGED)
        with fields.only(fields.fixed(1, references > 0) > 0) as rows:
            _check_reordering(fields, sequence, references[rows])
    with fields.only(np.where(is_b, settings.weighs_b, settings.weighs_p * is_predicted) > 0) as rows:
        _check_weights(fields, sequence, (earlier + later)[rows])
    fields.skip(2 * is_idr)
    with fields.only(fields.fixed(1, is_reference & ~is_idr) > 0):
        _check_marking(fields)
    require(fields.golomb(is_predicted & (settings.cabac > 0)) < 3, _DAMAGED)
    quantiser = settings.quantiser + _signed(fields.golomb())
    require((-6 * sequence.extra_bits <= quantiser) & (quantiser <= 51), _DAMAGED)
    filtering = fields.golomb(settings.controls_filter > 0)
    has_offsets = (settings.controls_filter > 0) & (filtering != 1)
    require((filtering < 3) & (fields.golomb(has_offsets) <= 12) & (fields.golomb(has_offsets) <= 12), _DAMAGED)
    fields.finish()


def pictures(file: BinaryIO, stream: av.VideoStream, packets: Packets, first: bytes) -> Pictures:
    """Once FFmpeg accepts a picture's first header, it gives a frame, whatever the rest of the packet holds."""
    record = stream.codec_context.extradata or b""
    sequence, rows = _parameters(record)
    # The decoder makes up for the faults of an old x264 only if it has seen the first packet, which names it.
    build = _X264_BUILD.search(first)
    require(not build or int(build[1]) > (150 if sequence.chroma == 3 else 43), "an old x264 made it")
    heads, owners, leads, first_bytes = nal.read_slices(file, packets, record, _ROLES, _HEAD_BYTES)

    is_idr, is_reference = heads[:, 0] & 31 == _IDR, heads[:, 0] >= 32
    fields = Columns(nal.unescaped_heads(heads), 8)
    first_block, kinds = fields.golomb(), fields.golomb()
    settings = _Settings(*rows.T.take(fields.golomb(), 1, mode="clip"))
    kinds -= 5 * (kinds >= 5)
    require((kinds >= 0) & (kinds <= _I) & (~is_idr | (kinds == _I)) & (settings.cabac >= 0), _DAMAGED)
    numbers = fields.fixed(sequence.number_bits)
    require(not sequence.may_have_fields or not fields.fixed(1).any(), "its fields are coded apart")
    fields.golomb(is_idr)
    counts = fields.fixed(sequence.count_bits)
    bottoms = _signed(fields.golomb(settings.counts_bottoms * sequence.count_bits > 0))
    _check_the_rest(fields, sequence, settings, kinds, is_idr, is_reference)
    require(np.where(leads, first_block == 0, steps_of(first_block) > 0), "a packet is not one picture")
    identity = ((numbers << 16 | counts) << 2) + 2 * is_idr + is_reference
    require(identity == identity[leads][owners], "a picture's slices disagree")

    is_idr, is_reference, numbers, counts = is_idr[leads], is_reference[leads], numbers[leads], counts[leads]
    require(is_idr[0] and is_reference[is_idr].all(), "it does not start at an IDR picture")
    require(is_idr[packets.flagged], "it has keyframes that only a trial can vouch for")
    due = (numbers[previous(is_reference)] + 1) & (1 << sequence.number_bits) - 1
    require((numbers == due * ~is_idr) & (is_idr | (sequence.references > 0)), "a reference picture is missing")
    if sequence.count_bits:
        counts = order_counts(counts, sequence.count_bits, is_reference) + np.minimum(bottoms[leads], 0)
    else:
        counts = np.arange(len(counts))
    require(counts >= counts[latest(is_idr)], "a picture is shown before its IDR picture")
    return Pictures(display_order(is_idr, counts), packets.offsets, packets.sizes, first_bytes < 32, is_idr)
