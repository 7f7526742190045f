"""Stream video datasets from WebDataset shards, and derive motion features batch by batch.

A `Dataset` is a table of videos, from a folder or from shards. A `Loader` draws batches of clips from it, by a sampler
such as `Clip`. `transforms` has what changes them or is derived from them, and `ops` the same on plain tensors. `Video`
reads one video by frame number.

Example:
    >>> loader = sv.Loader(sv.Dataset("videos"), sv.Clip(4), batch_size=2, size=(32, 32), shuffle=True, workers=0)
    >>> next(iter(loader))["rgb"].shape
    torch.Size([2, 4, 3, 32, 32])
"""

import importlib
from typing import TYPE_CHECKING, Any

from streamvid.errors import InputError, ShardError, StateError, StreamvidError, VideoError

if TYPE_CHECKING:
    from streamvid import ops, transforms
    from streamvid.data.dataset import Dataset
    from streamvid.data.mixing import mix
    from streamvid.data.video import Video
    from streamvid.data.writer import ShardWriter
    from streamvid.loading.batch import Batch
    from streamvid.loading.loader import Loader
    from streamvid.loading.process import resolve_device
    from streamvid.loading.stages import Stages
    from streamvid.sampling import Bursts, Clip, EveryFrame, Sampler, Segments
    from streamvid.scores import score
    from streamvid.storage import Storage

__version__ = "0.1.0"
__all__ = [
    "Batch",
    "Bursts",
    "Clip",
    "Dataset",
    "EveryFrame",
    "InputError",
    "Loader",
    "Sampler",
    "Segments",
    "ShardError",
    "ShardWriter",
    "Stages",
    "StateError",
    "Storage",
    "StreamvidError",
    "Video",
    "VideoError",
    "mix",
    "ops",
    "resolve_device",
    "score",
    "transforms",
]

# Names are imported on first use, so that packing never waits for torch.
_HOMES = {
    "Batch": "loading.batch",
    "Dataset": "data.dataset",
    "Loader": "loading.loader",
    "ShardWriter": "data.writer",
    "Stages": "loading.stages",
    "Storage": "storage",
    "Video": "data.video",
    "mix": "data.mixing",
    "resolve_device": "loading.process",
    "score": "scores",
}


def __getattr__(name: str) -> Any:
    if name in ("ops", "transforms"):
        return importlib.import_module(f"streamvid.{name}")
    if name in __all__:
        return getattr(importlib.import_module(f"streamvid.{_HOMES.get(name, 'sampling')}"), name)
    raise AttributeError(f"module 'streamvid' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
