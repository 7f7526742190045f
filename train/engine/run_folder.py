"""What a run leaves beside its checkpoints: settings, metrics, a plot and TensorBoard logs."""

import importlib.util
import json
from pathlib import Path
from typing import Any

from streamvid import InputError
from streamvid.storage import Lock

Record = dict[str, float]
_CHECKPOINTS = ("last.pt", "best.pt")


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.last, self.best = (path / name for name in _CHECKPOINTS)
        self._board: Any = None
        self.lock = Lock(path / ".training.lock")

    def holds_a_run(self) -> bool:
        return any((self.path / name).exists() for name in (*_CHECKPOINTS, "metrics.jsonl"))

    def _files(self) -> list[Path]:
        """Those that a run writes, apart from its settings."""
        logs = self.path.glob("tensorboard/events.out.tfevents.*")
        return [self.last, self.best, self.path / "metrics.jsonl", self.path / "curves.png", *logs]

    def check_is_ours(self, resumed: Path | None = None) -> None:
        """Raise if files have the names that a run writes, and no run's settings vouch for them."""
        settings = self.path / "settings.json"
        text = settings.read_bytes() if settings.exists() else b""
        if b'"data_fingerprint"' in text:
            return
        is_copy = resumed is not None and resumed.resolve() == self.last.resolve()  # Checkpoints travel alone.
        for path in [settings] if text else self._files():
            if path.exists() and not (is_copy and path in (self.last, self.best)):
                raise InputError(f"train.run did not write {path}, and would replace it. Choose another --out.")

    def clear(self) -> None:
        """Remove an earlier run's files, and nothing else."""
        for path in self._files():
            path.unlink(missing_ok=True)

    def write_settings(self, settings: dict[str, Any]) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        (self.path / "settings.json").write_text(json.dumps(settings, indent=2) + "\n")

    def write_metrics(self, records: list[Record]) -> None:
        """Rewrite the file, so that a resumed run repeats no line."""
        (self.path / "metrics.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))

    def log(self, record: Record) -> None:
        """Add a finished epoch to TensorBoard's logs, if that is installed."""
        if self._board is None and importlib.util.find_spec("tensorboard"):
            from torch.utils.tensorboard import SummaryWriter

            self._board = SummaryWriter(str(self.path / "tensorboard"), purge_step=int(record["step"]))
        if self._board is not None:
            for name, value in record.items():
                self._board.add_scalar(name, value, record["step"])
            self._board.flush()

    def plot(self, records: list[Record]) -> None:
        from matplotlib.figure import Figure
        from matplotlib.ticker import MaxNLocator

        figure = Figure((9, 3.2), layout="constrained")
        for axes, (measure, title) in zip(
            figure.subplots(1, 2), [("loss", "Loss"), ("top1", "Top-1 accuracy")], strict=True
        ):
            for split in ("train", "val"):
                if points := [(r["epoch"], r[f"{split}_{measure}"]) for r in records if f"{split}_{measure}" in r]:
                    axes.plot(*zip(*points, strict=True), ".-", markersize=3, clip_on=False, label=split)
            axes.set(title=title, xlabel="epoch", ylim=(0, None))
            axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
            axes.legend()
        figure.savefig(self.path / "curves.png", dpi=110)
