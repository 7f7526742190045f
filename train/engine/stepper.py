"""One optimisation step."""

import contextlib
import warnings
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

import streamvid as sv
from train.engine.ranks import Ranks
from train.models.classifier import NO_TARGET, Classifier
from train.recipes import Recipe

# Off CUDA, a batch with more input values than this goes through the model in parts, to fit a laptop's memory.
_HOST_VALUES = 12_000_000


class Stepper:
    def __init__(
        self, model: Classifier, recipe: Recipe, ranks: Ranks, *, compiled: bool = False, in_parts: bool = True
    ) -> None:
        self.model, self._recipe, self._ranks = model, recipe, ranks
        self._in_parts = in_parts and ranks.device.type != "cuda"
        self.batch_size = -(-recipe.batch_size // ranks.world_size)
        self.optimizer = recipe.make_optimizer(model.parameter_groups())
        self._start_momentum()
        self._scaler = torch.GradScaler(enabled=ranks.autocast().fast_dtype == torch.float16)
        self._network: nn.Module = model
        if ranks.world_size > 1:
            # Nothing is unused, but the flag stops DDP from regrouping gradients after its first step. That would
            # change the order of sums, and a resumed run would drift from an unbroken one.
            warnings.filterwarnings("ignore", ".*find_unused_parameters=True was specified")
            self._network = DistributedDataParallel(model, find_unused_parameters=True)
            # Training never reads batch norm's statistics, so they are shared before validation and not at each step.
            self._network.broadcast_buffers = False
        self._forward = torch.compile(self._network) if compiled else self._network

    def _start_momentum(self) -> None:
        """If its first step overflows and is skipped, a fused SGD leaves its momentum uninitialised."""
        if isinstance(self.optimizer, torch.optim.SGD):
            for parameter in (one for group in self.optimizer.param_groups for one in group["params"]):
                if self.optimizer.state[parameter].get("momentum_buffer") is None:
                    self.optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)

    def step(self, batch: sv.Batch, number: int, rate: float) -> Tensor:
        """Learn from a batch. Returns its summed loss, right answers and samples, without waiting for them."""
        torch.manual_seed(hash((self._recipe.seed, number, self._ranks.rank)) % (1 << 32))  # Dropout resumes too.
        for group in self.optimizer.param_groups:
            group["lr"] = rate * group.get("lr_scale", 1)
        self.model.train()
        size = len(batch)
        if self._in_parts:
            size = max(_HOST_VALUES * size // sum(output.numel() for output in batch.outputs.values()), 1)
        targets, head = self.model.targets(batch.labels), self.model.reported[-1]
        counted = batch.valid & (targets[head] != NO_TARGET)
        totals = torch.zeros(3, device=self._ranks.device)
        for start in range(0, len(batch), size):
            part = slice(start, start + size)
            hold = start + size < len(batch) and isinstance(self._network, DistributedDataParallel)
            with self._network.no_sync() if hold else contextlib.nullcontext():  # type: ignore[operator]
                with self._ranks.autocast():
                    scores = self._forward({name: output[part] for name, output in batch.outputs.items()})
                losses = self.model.losses(scores, {name: target[part] for name, target in targets.items()})
                loss = (losses * counted[part]).sum()
                # Over the full batch size, so that a short last batch does not take an outsized step.
                self._scaler.scale(loss / self.batch_size).backward()
            right = (scores[head].argmax(1) == targets[head][part]) & counted[part]
            totals += torch.stack([loss.detach(), right.sum(), counted[part].sum()])
        self._scaler.step(self.optimizer)
        self._scaler.update()
        self.optimizer.zero_grad()
        return totals

    def state_dict(self) -> dict[str, Any]:
        return {"optimizer": self.optimizer.state_dict(), "scaler": self._scaler.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.optimizer.load_state_dict(state["optimizer"])
        for group in self.optimizer.param_groups:  # The run may have begun on another device.
            group["fused"] = self.optimizer.defaults["fused"]
        self._start_momentum()
        if state["scaler"]:
            self._scaler.load_state_dict(state["scaler"])
