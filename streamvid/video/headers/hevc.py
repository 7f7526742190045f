"""The pictures of HEVC, by the headers of their first slices (ITU-T H.265, 7.3, 8.3.1 and 8.3.2)."""

from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

import av
import numpy as np
from av.bitstream import BitStreamFilterContext

from streamvid.video.container import new_decoder, packet_of
from streamvid.video.headers import nal
from streamvid.video.headers.bits import Bits, Columns, Flags, Heads, require
from streamvid.video.headers.packets import MAX_HEAD_BYTES, Packets
from streamvid.video.headers.pictures import Pictures, display_order, latest, order_counts
from streamvid.video.table import Ints

_TRAILING, _LEADING, _IDRS, _CRA, _SPS, _PPS = 1, range(6, 10), (19, 20), 21, 33, 34
_ROLES = np.zeros(256, np.int64)  # By a unit's first byte. Type 62 holds Dolby Vision's metadata.
_ROLES[[2 * kind for kind in (*range(10), *_IDRS, _CRA)]] = nal.SLICE
_ROLES[[2 * kind for kind in (35, 38, 39, 40, 62)]] = nal.NOTE
_ROLES[[2 * kind for kind in (32, _SPS, _PPS)]] = nal.PARAMETERS
_MAX_KEPT, _SET_BYTES = 16, 32  # A header has named the pictures to keep within so many bytes.
_BATCH = 128  # Slices that FFmpeg is given at once.


class _Sequence(NamedTuple):
    layers: int
    height: int
    count_bits: int  # Of slice_pic_order_cnt_lsb.
    sets: list[list[int]]  # Of pictures to keep, as distances in order count.
    long_term_sets: int | None  # None if no picture is kept for long.


def _skip_profiles(bits: Bits, layers: int) -> None:
    bits.fixed(96)
    present = [bits.fixed(2) for _ in range(8 if layers > 1 else 0)][: layers - 1]
    bits.fixed(sum(88 * (flags >> 1) + 8 * (flags & 1) for flags in present))


def _skip_scaling_lists(bits: Bits) -> None:
    for lists, values in (6, 16), (6, 64), (6, 65), (2, 65):
        for _ in range(lists):
            bits.skip_golombs(values if bits.fixed(1) else 1)


def _kept_set(bits: Bits, earlier: list[list[int]]) -> list[int]:
    """One st_ref_pic_set of a sequence: the pictures before, nearest first, and then those after."""
    kept = []
    if earlier and bits.fixed(1):
        shift = (-1 if bits.fixed(1) else 1) * (bits.golomb() + 1)
        kept = [distance + shift for distance in (*earlier[-1], 0) if bits.fixed(1) or bits.fixed(1)]
    else:
        for sign, count in (-1, bits.golomb(_MAX_KEPT)), (1, bits.golomb(_MAX_KEPT)):
            distance = 0
            for _ in range(count):
                kept.append(distance := distance + sign * (bits.golomb() + 1))
                bits.fixed(1)
    require(len(kept) <= _MAX_KEPT and 0 not in kept, "a set of references is not valid")
    return sorted(kept, key=lambda distance: (distance > 0, abs(distance)))


def _sequence(unit: bytes) -> _Sequence:
    bits = Bits(nal.unescaped(unit[2:]))
    layers = (bits.fixed(8) >> 1 & 7) + 1
    _skip_profiles(bits, layers)
    bits.golomb()
    require(bits.golomb(3) < 3 or not bits.fixed(1), "its colour planes are coded apart")
    _, height = bits.golomb(), bits.golomb()
    bits.skip_golombs(4 * bits.fixed(1) + 2)
    count_bits = bits.golomb(12) + 4
    bits.skip_golombs(3 * (layers if bits.fixed(1) else 1) + 6)
    if bits.fixed(1) and bits.fixed(1):
        _skip_scaling_lists(bits)
    if bits.fixed(3) & 1:  # Samples may be stored as they are.
        bits.fixed(8)
        bits.skip_golombs(2)
        bits.fixed(1)
    sets: list[list[int]] = []
    for _ in range(bits.golomb(64)):
        sets.append(_kept_set(bits, sets))
    return _Sequence(layers, height, count_bits, sets, bits.golomb(32) if bits.fixed(1) else None)


def _parameters(record: bytes) -> _Sequence:
    require(len(record) > 22 and record[0] == 1 and record[21] & 3 == 3, "its units have no 32-bit lengths")
    units, at = list[bytes](), 23
    for _ in range(record[22]):
        listed, at = nal.listed_units(record, at + 3, int.from_bytes(record[at + 1 : at + 3]))
        units += listed
    for unit in units:
        if unit[0] >> 1 == _PPS:
            bits = Bits(nal.unescaped(unit[2:]))
            bits.skip_golombs(2)
            require(not bits.fixed(5) & 15, "its pictures may be hidden, or have more in their headers")
    sequences = [unit for unit in units if unit[0] >> 1 == _SPS]
    require(len(sequences) == 1, "it has several sequence parameter sets")
    return _sequence(sequences[0])


def _kept(fields: Columns, sequence: _Sequence, has_set: Flags) -> Ints:
    """The distances (pictures, N) from each picture to those that it keeps, padded with 0."""
    is_listed = fields.fixed(1, has_set) > 0
    is_own, sets = has_set & ~is_listed, sequence.sets
    chosen = fields.fixed(max(len(sets) - 1, 0).bit_length(), is_listed)
    require(chosen[is_listed] < len(sets), "a set of references is missing")
    require(not sets or not fields.fixed(1, is_own).any(), "a slice predicts its set of references")
    before, after = fields.golomb(is_own), fields.golomb(is_own)
    width = max([(before + after).max(), *map(len, sets)])
    require(width <= _MAX_KEPT, "a set of references is not valid")
    listed = np.array([kept + [0] * (width - len(kept)) for kept in [*sets, []]], np.int64)
    kept, distance = listed[np.where(is_listed, chosen, -1)], 0 * before
    for column in range((before + after).max()):
        has_one = column < before + after
        step = fields.golomb(has_one) + 1
        fields.skip(has_one)
        distance = np.where(column < before, distance - step, distance * (column > before) + step)
        kept[:, column] += distance * has_one
    if sequence.long_term_sets is not None:
        for _ in range(1 + (sequence.long_term_sets > 0)):
            require(fields.golomb(has_set) == 0, "it keeps pictures for long")
    return kept


def _as_packets(heads: Heads) -> Iterator[av.Packet]:
    """Slices that are cut off behind their heads, many to a packet."""
    units = np.empty((min(len(heads), _BATCH), 4 + heads.shape[1]), np.uint8)
    units[:, :4] = list(heads.shape[1].to_bytes(4))
    for first in range(0, len(heads), _BATCH):
        some = heads[first : first + _BATCH]
        units[: len(some), 4:] = some
        yield packet_of(units[: len(some)].tobytes())


def _check_headers(stream: av.VideoStream, heads: Heads, is_key: Flags) -> None:
    """Raise FFmpegError for a header that FFmpeg refuses.

    Its decoder reads those of the pictures that it skips. It cannot skip keyframes so, and its other parser reads them.
    """
    decoder, others = new_decoder("hevc", err_detect="explode", skip_frame="nokey"), heads[~is_key]
    decoder.extradata = stream.codec_context.extradata
    others[:, 0] = 2 * _TRAILING  # It would skip some types unread.
    for packet in _as_packets(others):
        decoder.decode(packet)
    parser = BitStreamFilterContext("filter_units=discard=all", stream)
    for packet in _as_packets(heads[is_key]):
        parser.filter(packet)


def pictures(file: BinaryIO, stream: av.VideoStream, packets: Packets, first: bytes) -> Pictures:
    """FFmpeg gives a frame for each picture whose first header it accepts, and whose references it holds."""
    record = stream.codec_context.extradata or b""
    sequence = _parameters(record)
    width = min(48 + sequence.height // 32 * 4, MAX_HEAD_BYTES)  # A header may list each row of blocks.
    heads, _, leads, _ = nal.read_slices(file, packets, record, _ROLES, width)
    require((heads[:, 2] >= 128) == leads, "a packet is not one picture")
    require((heads[:, 1] > 0) & (heads[:, 1] <= sequence.layers), "it has several layers")
    heads = heads[leads]
    kinds, layers = heads[:, 0] >> 1, heads[:, 1]
    is_key, is_leading = kinds >= _IDRS[0], (kinds >= _LEADING.start) & (kinds < _LEADING.stop)
    is_idr, is_leaf = is_key & (kinds != _CRA), ~is_key & (kinds % 2 == 0)
    require(is_key[0] and (layers[is_key] == 1).all(), "it does not start at a keyframe")
    require(is_key[packets.flagged], "it has keyframes that only a trial can vouch for")
    _check_headers(stream, heads, is_key)

    fields = Columns(nal.unescaped_heads(heads[:, :_SET_BYTES].copy()), 17)
    require(fields.fixed(1, is_key)[1:] == 0, "a keyframe discards the pictures before it")
    fields.golomb()  # Its parameter set.
    fields.golomb()  # Its type.
    counts = fields.fixed(sequence.count_bits, ~is_idr)
    counts = order_counts(counts, sequence.count_bits, (layers == 1) & ~is_leaf & ~is_leading)
    distances = _kept(fields, sequence, ~is_idr)
    fields.finish()

    kept, key_counts = distances + counts[:, None], counts[latest(is_key)]  # The padding stands for the picture itself.
    droppable = is_leaf & (layers == sequence.layers)
    held = np.vstack([kept.T, counts])[:, :-1].copy()
    held[droppable[:-1] & (held == counts[:-1])] = -1 << 62
    for column, distance in zip(kept.T, distances.T, strict=True):
        is_held = np.append(False, (column[1:] == held).any(0))
        require(is_held | (distance == 0), "a reference picture is missing")
        require(is_key | is_leading | (column >= key_counts), "a picture reaches back past its keyframe")
    require(is_leading == (counts < key_counts), "a picture lies on the wrong side of its keyframe")
    require(kinds[0] != _CRA or not is_leading[latest(is_key) == 0].any(), "its first pictures may be skipped")
    return Pictures(display_order(is_idr, counts), packets.offsets, packets.sizes, droppable, is_key)
