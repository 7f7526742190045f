"""The constants of the shard format, and the fixed-size header that opens every shard."""

import json
import tarfile
import zlib
from typing import NamedTuple

from streamvid.errors import ShardError

VERSION = 2
# Stock webdataset skips members below a folder that is named like this.
HIDDEN = "__streamvid__/"
HEADER_NAME = HIDDEN + "header.json"
METADATA_NAME = HIDDEN + "metadata.json"
INDEX_NAME = HIDDEN + "index.json"
HEADER_BYTES = 2 * tarfile.BLOCKSIZE  # The header's tar header, and its text.
BLOCK_BYTES = 1 << 14  # A video has one checksum for each block of this size.
SHARD_BYTES = 10**9  # What a shard is meant to hold.
MAX_METADATA_BYTES = 1 << 24  # A shard with more keeps it only in each sample's JSON.
MAX_RECORD_BYTES = 1 << 27  # For an index, a frame table or a sample's JSON.


class Extent(NamedTuple):
    """A range of a shard's bytes and their CRC-32."""

    offset: int
    size: int
    crc: int


class Stamp(NamedTuple):
    """A shard's place among those that were written together."""

    set_id: str
    number: int
    shards: int


class Header(NamedTuple):
    stamp: Stamp
    size: int
    index_extent: Extent

    def to_text(self) -> bytes:
        """The member's content: a line of JSON, padded with spaces, and its CRC-32 in eight hex digits."""
        fields = {"version": VERSION, "stamp": self.stamp, "size": self.size, "index": self.index_extent}
        line = json.dumps(fields).encode().ljust(tarfile.BLOCKSIZE - 9) + b"\n"
        return line + b"%08x" % zlib.crc32(line)


def has_header(start: bytes) -> bool:
    """Whether a file that begins with these bytes was written by streamvid."""
    return start.startswith(HEADER_NAME.encode() + b"\0")


def parse_header(start: bytes, name: str) -> Header:
    """Read a header from a shard's first HEADER_BYTES. `name` is for messages."""
    line, checksum = start[tarfile.BLOCKSIZE : HEADER_BYTES - 8], start[HEADER_BYTES - 8 : HEADER_BYTES]
    try:
        fields = json.loads(line)
        if fields["version"] > VERSION:
            raise ShardError(
                f"{name} has shard format {fields['version']}, and this streamvid reads up to {VERSION}. Upgrade it."
            )
        if checksum == b"%08x" % zlib.crc32(line):
            stamp, extent = Stamp(*fields["stamp"]), Extent(*fields["index"])
            are_counts = all(type(n) is int and 0 <= n < 2**63 for n in (*stamp[1:], fields["size"], *extent))
            if are_counts and isinstance(stamp.set_id, str) and stamp.number < stamp.shards:
                return Header(stamp, fields["size"], extent)
    except (ValueError, KeyError, TypeError):
        pass
    raise ShardError(f"{name} has a damaged or incomplete header. Copy the shard again.")


def shard_name(number: int, shards: int) -> str:
    return f"{number:0{max(3, len(str(shards - 1)))}d}.tar"
