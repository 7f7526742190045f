"""Where a loader is in its epochs, and the stored form of that."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from streamvid.errors import StateError

STATE_VERSION = 1


@dataclass
class Progress:
    epoch: int = 0
    position: int = 0  # The samples of this epoch that all ranks have handed out.
    begun: bool = False  # Whether an iteration has started here, so that the next takes the next epoch.

    def next_epoch(self) -> None:
        self.epoch, self.position, self.begun = self.epoch + 1, 0, False

    def to_state(self, identity: Mapping[str, Any]) -> dict[str, Any]:
        """`identity` is what decides the order, and so must match on loading."""
        return {"version": STATE_VERSION, "epoch": self.epoch, "position": self.position, **identity}

    @classmethod
    def from_state(cls, state: Mapping[str, Any], identity: Mapping[str, Any]) -> "Progress":
        given = state if isinstance(state, Mapping) else {}
        version, epoch, position = (given.get(key) for key in ("version", "epoch", "position"))
        if isinstance(version, int) and version > STATE_VERSION:
            raise StateError(
                f"The loader state has version {version}, and this streamvid reads up to {STATE_VERSION}. Upgrade it."
            )
        if not (isinstance(version, int) and isinstance(epoch, int) and isinstance(position, int) and position >= 0):
            raise StateError("This is not a loader state. Pass what Loader.state_dict() returned.")
        differences = [
            f"{key} was {state.get(key)!r} and is {value!r}"
            for key, value in identity.items()
            if state.get(key) != value
        ]
        if differences:
            raise StateError(f"The state comes from other data or another order: {'; '.join(differences)}.")
        return cls(epoch, position)
