"""The training loop."""

import dataclasses
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

import streamvid as sv
from train.engine.checkpoint import Checkpoint
from train.engine.choice import keeps_latest
from train.engine.features import FeatureLoader
from train.engine.ranks import Ranks
from train.engine.run_folder import Record, RunFolder
from train.engine.stepper import Stepper
from train.engine.stopping import StopRequest
from train.models.classifier import NO_TARGET
from train.scoring import metrics, probabilities

_SAVE_SECONDS = 600
_PLOT_SECONDS = 60
_CUDA_STEPS_PER_LOOK = 10  # Reading the loss waits for the GPU.

Loader = sv.Loader | FeatureLoader


class Stopped(Exception):
    """Some rank was asked to stop."""


@dataclass
class Progress:
    loader: dict[str, Any]  # The loader's state after the last step that was trained.
    step: int = 0
    history: list[Record] = field(default_factory=list)  # One record for each finished epoch.
    totals: list[float] = field(default_factory=lambda: [0.0] * 3)  # This epoch's loss, right answers and samples.

    @property
    def losses(self) -> list[float]:
        """What steers the schedule. Test labels never do."""
        return [record.get("val_loss", record["train_loss"]) for record in self.history]


class Training:
    def __init__(
        self,
        start: Checkpoint,
        stepper: Stepper,
        train: Loader,
        val: Loader | None,
        folder: RunFolder,
        ranks: Ranks,
    ) -> None:
        self._start, self._stepper, self._train, self._val, self._folder, self._ranks = (
            start,
            stepper,
            train,
            val,
            folder,
            ranks,
        )
        self._progress = Progress(train.state_dict())
        if start.progress is not None:
            self._progress = Progress(**start.progress["loop"])
            train.load_state_dict(self._progress.loader)
            stepper.load_state_dict(start.progress["stepper"])
        self._stop = StopRequest()
        self._unread = torch.zeros(3, device=ranks.device)  # Totals that are still on the device.
        self._saved_at = self._plotted_at = self._epoch_began = time.monotonic()
        self._waited_before, self._save_due = train.wait_seconds, False

    def run(self, max_steps: int | None = None, save_every: int | None = None) -> int | None:
        """Train to the recipe's last epoch or to `max_steps` in all. Returns the signal that stopped it, if any."""
        train, progress, epochs = self._train, self._progress, self._start.recipe.epochs
        last_step = progress.step + train.remaining + (epochs - train.epoch - 1) * len(train)
        last_step = max(min(last_step, max_steps or last_step), progress.step)
        bar = tqdm(
            total=last_step,
            initial=progress.step,
            unit=" steps",
            disable=not self._ranks.is_first,
            mininterval=1,
            smoothing=0.02,
        )
        stopped = False
        with self._stop, bar:
            try:
                while train.epoch < epochs and (progress.step < last_step or not train.remaining):
                    self._train_epoch(last_step, save_every, bar)
            except Stopped:
                stopped = True
            self._save()
        records = progress.history + ([self._record()] if progress.totals[2] else [])
        if self._ranks.is_first and records:
            self._folder.write_metrics(records)
            self._folder.plot(records)
        return (self._stop.signal or 15) if stopped else None

    def _batches(self, loader: Loader) -> Iterator[sv.Batch]:
        """The loader's batches, until all ranks stop together."""
        batches = iter(loader)
        while True:
            began, batch = time.monotonic(), None
            try:
                batch = next(batches, None)
            except (RuntimeError, OSError, EOFError):  # The signal has ended the workers too.
                if self._stop.signal is None:
                    raise
            stop, self._save_due = self._ranks.any(
                self._stop.signal is not None, began - self._saved_at > _SAVE_SECONDS
            )
            if stop:
                raise Stopped
            if batch is None:
                return
            yield batch

    def _train_epoch(self, last_step: int, save_every: int | None, bar: tqdm) -> None:
        train, progress = self._train, self._progress
        self._epoch_began, self._waited_before = time.monotonic(), train.wait_seconds
        for batch in self._batches(train):
            self._unread += self._stepper.step(batch, progress.step, self._rate(len(train) - train.remaining - 1))
            progress.step, progress.loader = progress.step + 1, train.state_dict()
            if self._ranks.device.type != "cuda" or progress.step % _CUDA_STEPS_PER_LOOK == 0:
                self._read_totals()
                record = self._record()
                bar.set_description(f"Epoch {train.epoch + 1}/{self._start.recipe.epochs}", refresh=False)
                bar.set_postfix_str(
                    f"loss {record['train_loss']:.3f}, data wait {record['data_wait']:.0%}", refresh=False
                )
            bar.update()
            if progress.step >= last_step and train.remaining:
                return
            if self._save_due or (save_every and progress.step % save_every == 0):
                self._save()
        self._finish_epoch(bar)

    def _rate(self, steps_done: int) -> float:
        return self._start.recipe.rate(
            len(self._progress.history) + steps_done / len(self._train), self._progress.losses
        )

    def _read_totals(self) -> None:
        totals = self._ranks.total(self._unread).tolist()
        self._unread.zero_()
        self._require_finite(math.isfinite(totals[0]))
        self._progress.totals = [old + new for old, new in zip(self._progress.totals, totals, strict=True)]

    def _require_finite(self, finite: bool) -> None:
        if not finite:
            kept = (
                f"{self._folder.last} is the last good checkpoint"
                if self._folder.last.exists()
                else "Nothing was saved"
            )
            raise sv.StateError(f"The loss is not finite at step {self._progress.step}. {kept}. Try a lower --lr.")

    def _record(self) -> Record:
        loss, right, samples = self._progress.totals
        seconds = time.monotonic() - self._epoch_began
        return {
            "epoch": len(self._progress.history) + 1,
            "step": self._progress.step,
            "train_loss": loss / max(samples, 1),
            "train_top1": right / max(samples, 1),
            "lr": self._stepper.optimizer.param_groups[0]["lr"],
            "data_wait": (self._train.wait_seconds - self._waited_before) / max(seconds, 1e-9),
            "seconds": seconds,
        }

    def _validate(self, val: Loader) -> Record:
        model = self._stepper.model
        # Batch norm's statistics, as the first rank will save them.
        self._ranks.copy_from_first([buffer for name, buffer in model.named_buffers() if ".running_" in name])
        found = probabilities.probabilities(model, self._batches(val), len(val.dataset), self._ranks)
        targets, head = probabilities.targets_of(model, val.dataset, self._ranks.device), model.reported[-1]
        losses = model.losses({name: values.clamp_min(1e-30).log() for name, values in found.items()}, targets)
        loss = losses[targets[head] != NO_TARGET].mean().item()
        self._require_finite(math.isfinite(loss))
        return {"val_loss": loss, "val_top1": metrics.top_k(found[head], targets[head], 1)}

    def _finish_epoch(self, bar: tqdm) -> None:
        self._read_totals()
        progress, record = self._progress, self._record()
        if self._val is not None:
            record |= self._validate(self._val)
        progress.history.append(record)
        progress.loader, progress.totals = self._train.state_dict(), [0.0] * 3
        self._save(best=self._is_best())
        if self._ranks.is_first:
            figures = [
                f"{s} loss {record[f'{s}_loss']:.3f}, top-1 {record[f'{s}_top1']:.1%}"
                for s in ("train", "val")
                if f"{s}_loss" in record
            ]
            bar.write(f"Epoch {record['epoch']}: {'; '.join(figures)}; data wait {record['data_wait']:.0%}")
            self._folder.write_metrics(progress.history)
            self._folder.log(record)
            if time.monotonic() - self._plotted_at > _PLOT_SECONDS:
                self._folder.plot(progress.history)
                self._plotted_at = time.monotonic()

    def _is_best(self) -> bool:
        if self._val is None:
            return True
        labelled = np.all([column >= 0 for column in self._val.dataset.labels.values()], 0).sum()
        return keeps_latest([record["val_top1"] for record in self._progress.history], max(labelled, 1))

    def _save(self, *, best: bool = False) -> None:
        """Write `last.pt`, and `best.pt` if this is the best epoch or none has finished."""
        self._read_totals()
        weights = self._stepper.model.state_dict()
        self._require_finite(bool(torch.stack([value.isfinite().all() for value in weights.values()]).all()))
        if self._ranks.is_first:
            if best or not self._progress.history or not self._folder.best.exists():
                dataclasses.replace(self._start, weights=weights, progress=None).save(self._folder.best)
            progress = {"loop": dataclasses.asdict(self._progress), "stepper": self._stepper.state_dict()}
            dataclasses.replace(self._start, weights=weights, progress=progress).save(self._folder.last)
        self._saved_at = time.monotonic()
