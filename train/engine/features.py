"""Training a head on a frozen backbone, which then needs to see each video only once."""

from collections.abc import Iterator, Mapping
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray
from tqdm import tqdm

import streamvid as sv
from train.engine.ranks import Ranks
from train.models.classifier import Classifier

_MIN_DRAWS = 2048  # In an epoch. A small set is gone through several times, or the head would get too few steps.


class FeatureLoader:
    """Stands in for a loader, with batches whose one output is the model's "features" of what `source` yields.

    With a `seed` it shuffles, and with `weights` it draws each video in proportion. As in a loader, the order follows
    from seed, epoch and position, whatever the ranks.
    """

    wait_seconds = 0.0

    def __init__(
        self,
        source: sv.Loader,
        ranks: Ranks,
        *,
        batch_size: int,
        seed: int | None = None,
        weights: NDArray[np.float64] | None = None,
    ) -> None:
        self.dataset, self.epoch, self._position = source.dataset, 0, 0
        self._source, self._ranks, self._seed, self._weights = source, ranks, seed, weights
        self._identity, self._stretch = source.state_dict(), batch_size * ranks.world_size
        videos = len(self.dataset)
        self._draws = videos if seed is None else videos * -(-_MIN_DRAWS // videos)
        self._features, self._valid = torch.zeros(0), torch.zeros(videos, dtype=torch.bool)

    @torch.no_grad()
    def fill(self, model: Classifier, title: str) -> None:
        """Run the backbone over the videos. Each rank does its share, and gets all the features."""
        ranks, looks = self._ranks, torch.zeros(len(self.dataset))
        model.eval()
        with self._source, tqdm(desc=title, total=len(looks), unit=" videos", disable=not ranks.is_first) as bar:
            for batch in self._source:
                with ranks.autocast():
                    features, valid = model.features(batch.outputs).float().cpu(), batch.valid.cpu()
                if not len(self._features):
                    self._features = torch.zeros(len(looks), features.shape[1])
                self._features[batch.indices[valid]], looks[batch.indices[valid]] = features[valid], 1
                bar.update(min(len(batch) * ranks.world_size, len(looks) - bar.n))
        self._features, self._valid = ranks.total(self._features), ranks.total(looks) > 0

    def _order(self) -> NDArray[np.int64]:
        videos = len(self.dataset)
        if self._seed is None:
            return np.arange(videos)
        rng = np.random.default_rng([self._seed, self.epoch])
        if self._weights is None:
            return rng.permutation(self._draws) % videos
        return rng.choice(videos, self._draws, p=self._weights / self._weights.sum())

    def __iter__(self) -> Iterator[sv.Batch]:
        order, ranks, labels = self._order(), self._ranks, self.dataset.labels
        while self.remaining:
            step = order[self._position : self._position + self._stretch]
            self._position += len(step)
            own = step[ranks.rank :: ranks.world_size]
            rows = own if len(own) else step[:1]  # A rank with no sample still takes part in the step.
            yield sv.Batch(
                outputs={"features": self._features[rows].to(ranks.device)},
                labels={
                    name: torch.from_numpy(known[rows]).to(ranks.device, torch.int64) for name, known in labels.items()
                },
                valid=(self._valid[rows] & bool(len(own))).to(ranks.device),
                sources=[""] * len(rows),
                indices=torch.from_numpy(rows),
                frame_indices=torch.zeros(len(rows), 0, dtype=torch.int64),
                timestamps=torch.zeros(len(rows), 0, dtype=torch.float64),
                mask=torch.zeros(len(rows), 0, dtype=torch.bool),
                matrices=torch.eye(3).expand(len(rows), 3, 3),
                fields=cast(Any, {}),
            )
        self.epoch, self._position = self.epoch + 1, 0

    def __len__(self) -> int:
        return -(-self._draws // self._stretch)

    @property
    def remaining(self) -> int:
        return -(-(self._draws - self._position) // self._stretch)

    def state_dict(self) -> dict[str, Any]:
        return {"source": self._identity, "epoch": self.epoch, "position": self._position}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._source.load_state_dict(state["source"])  # It raises if the videos are others.
        self.epoch, self._position = state["epoch"], state["position"]
