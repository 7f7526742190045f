"""Trains, evaluates and applies video classifiers. `train.load` opens a run in Python."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from train.trained import Trained, load

__all__ = ["Trained", "load"]


def __getattr__(name: str) -> Any:
    if name in __all__:  # Imported on first use, so that `--help` never waits for torch.
        from train import trained

        return getattr(trained, name)
    raise AttributeError(f"module 'train' has no attribute {name!r}")
