"""A linear head for each label, and the actions that verbs and nouns make."""

import copy
from collections.abc import Mapping, Sequence
from typing import Self

import torch
from torch import Tensor, nn

from train.models.classifier import NO_TARGET, UNSEEN, Classifier


class LabelHeads(Classifier):
    """A classifier that ends in one linear layer for each label, over the same features.

    With verbs and nouns, the head "action" is the ego-motion paper's Eq. 2: the outer product of their probabilities
    under the binary training prior. It has a column for each of `actions`, the (verb, noun) pairs whose prior is 1.
    """

    pairs: Tensor
    columns: Tensor

    def add_heads(self, features: int, classes: Mapping[str, int], actions: Sequence[Sequence[int]]) -> None:
        self.labels = tuple(classes)
        self.heads: nn.ModuleDict | nn.ModuleList = nn.ModuleList(nn.Linear(features, n) for n in classes.values())
        self.reported = (*classes, "action") if actions else tuple(classes)
        self.loss_weights = dict.fromkeys(self.reported, 1.0)
        if actions:
            pairs = torch.tensor([action[:2] for action in actions]).T
            columns = torch.full((classes["verb"], classes["noun"]), UNSEEN)
            columns[pairs[0], pairs[1]] = torch.arange(len(actions))
            # They follow from the checkpoint's list of actions, so they are not weights.
            self.register_buffer("pairs", pairs, persistent=False)
            self.register_buffer("columns", columns, persistent=False)

    def _last_layers(self) -> list[nn.Module]:
        return list(self.heads.children())

    def for_export(self) -> Self:
        """With the heads in a list. torch.export writes a module's name into code, where `class` cannot stand."""
        other = copy.copy(self)
        other._modules = self._modules | {"heads": nn.ModuleList(self._last_layers())}
        return other

    def targets(self, labels: Mapping[str, Tensor]) -> dict[str, Tensor]:
        targets = {label: labels[label] for label in self.labels}
        if "action" in self.reported:
            verbs, nouns = labels["verb"], labels["noun"]
            targets["action"] = self.columns[verbs, nouns].masked_fill((verbs < 0) | (nouns < 0), NO_TARGET)
        return targets

    def scores(self, features: Tensor) -> dict[str, Tensor]:
        heads = zip(self.labels, self._last_layers(), strict=True)
        scores = {label: head(features).float().log_softmax(1) for label, head in heads}
        if "action" in self.reported:
            scores["action"] = scores["verb"][:, self.pairs[0]] + scores["noun"][:, self.pairs[1]]
        return scores
