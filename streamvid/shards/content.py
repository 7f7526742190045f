"""Telling videos apart by their bytes, whatever they are called."""

import hashlib
import struct
import zlib
from collections.abc import Callable
from typing import BinaryIO

from streamvid.shards.format import BLOCK_BYTES

_BLOCKS = 4  # Few, so that a large or remote video is known from a few small reads.


def content_id(size: int, checksum: Callable[[int], int]) -> int:
    """A 63-bit hash of a video's size and of four blocks from its first to its last, given each block's CRC-32."""
    last = max(size - 1, 0) // BLOCK_BYTES
    blocks = sorted({last * step // (_BLOCKS - 1) for step in range(_BLOCKS)})
    facts = struct.pack(f"<Q{len(blocks)}I", size, *map(checksum, blocks))
    return int.from_bytes(hashlib.sha256(facts).digest()[:8]) >> 1


def content_from_checksums(size: int, checksums: bytes) -> int:
    """From the block checksums that a shard stores."""
    return content_id(size, lambda block: int.from_bytes(checksums[4 * block : 4 * block + 4], "little"))


def content_of(video: BinaryIO) -> int:
    """From a seekable file."""

    def checksum(block: int) -> int:
        video.seek(block * BLOCK_BYTES)
        return zlib.crc32(video.read(BLOCK_BYTES))

    return content_id(video.seek(0, 2), checksum)
