"""What becomes of a sample that cannot be decoded."""

import logging
from collections.abc import Callable
from dataclasses import dataclass

from streamvid.data.dataset import Dataset
from streamvid.errors import ShardError, StorageError, VideoError, require_between, require_one_of
from streamvid.loading.items import Group, Item, failures
from streamvid.sampling import generator


@dataclass
class FaultPolicy:
    dataset: Dataset
    seed: int
    on_error: str
    error_budget: int
    errors: int = 0  # In this epoch.

    def __post_init__(self) -> None:
        require_one_of(("raise", "replace"), on_error=self.on_error)
        require_between(0, float("inf"), error_budget=self.error_budget)

    def _tolerate(self, error: Exception | None) -> None:
        assert error is not None
        # A storage fault says nothing about the video, so replacing it would not be reproducible.
        is_the_videos = isinstance(error, ShardError | VideoError) and not isinstance(error, StorageError)
        if self.on_error == "raise" or not is_the_videos:
            raise error
        self.errors += 1
        if self.errors > self.error_budget:
            raise type(error)(f"{error} That is over the error_budget of {self.error_budget} in one epoch.")
        logging.getLogger("streamvid").warning("%s Another video takes its place.", error)

    def _stand_in(self, item: Item, decode: Callable[[list[Item]], list[Group]]) -> Group:
        rng, count, error = generator(self.seed, item.epoch, item.key, "replace"), len(self.dataset), item.error
        while True:
            self._tolerate(error)
            other = (item.sample + 1 + int(rng.random() * (count - 1))) % count
            (group,) = decode([Item.of(self.dataset, item.row, item.epoch, other, other, valid=False)])
            if (error := group.items[0].error) is None:
                return group

    def mended(self, groups: list[Group], decode: Callable[[list[Item]], list[Group]]) -> list[Group]:
        """The groups with a stand-in for each item that failed, unless its error is to be raised."""
        return [group for group in groups if group.pixels] + [self._stand_in(item, decode) for item in failures(groups)]
