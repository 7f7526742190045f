"""One sample's fields."""

import io
import json
from typing import Any

import numpy as np

from streamvid.errors import ShardError
from streamvid.shards.format import Extent
from streamvid.shards.index import Location, read_extent
from streamvid.shards.reader import describe


def _array(data: bytes, name: str) -> Any:
    try:
        array = np.lib.format.read_array(io.BytesIO(data), allow_pickle=False)
    except (ValueError, MemoryError) as error:
        raise ShardError(f"{name} is not a plain NumPy array ({error}).") from None
    return array if array.ndim else array.item()


def read_fields(location: Location) -> dict[str, Any]:
    """In another program's shard they are the keys of the sample's `.json`, and its other members by their endings.

    Such a member also goes by the rest of its name, as `caption.txt` does by `caption`.
    """
    members = describe(location)["metadata"]
    if location.json is not None:
        return members
    for name, extent in json.loads(location.fields).items():
        if name.endswith("npy"):
            data = read_extent(location.file, Extent(*extent), f"the {name} of {location.source}")
            members[name] = _array(data, f"The {name} of {location.name}")
    keys = members.pop("json") if isinstance(members.get("json"), dict) else {}
    return {name.rpartition(".")[0]: value for name, value in members.items() if "." in name} | keys | members
