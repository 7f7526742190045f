"""Recipes: a model, its data pipeline and its schedule. To add one, subclass Recipe and `register` its presets."""

import streamvid as sv
from train.models.classifier import Classifier, network_input
from train.recipes import chunks, finetune, tcdc
from train.recipes.base import Recipe, TestView

__all__ = ["Classifier", "Recipe", "TestView", "network_input", "presets_of", "register"]

_PRESETS: dict[str, dict[str, Recipe]] = {}


def register(*presets: Recipe) -> None:
    """Let this program's commands train these presets and open their checkpoints. The first is the default."""
    for preset in presets:
        if not isinstance(preset, Recipe) or not isinstance(getattr(preset, "name", None), str):
            raise sv.InputError(f"register takes instances of a Recipe class that sets name, not {preset!r}.")
        known = _PRESETS.setdefault(preset.name, {})
        if any(type(other).__qualname__ != type(preset).__qualname__ for other in known.values()):
            raise sv.InputError(f"Another recipe is already called {preset.name!r}.")
        known[preset.preset] = preset


def presets_of(name: str) -> dict[str, Recipe]:
    """A recipe's presets, by name."""
    if name not in _PRESETS:
        raise sv.InputError(
            f"There is no recipe {name!r}, only {', '.join(_PRESETS)}. "
            "For one of your own, run the command from a program that registers it."
        )
    return _PRESETS[name]


register(*tcdc.PRESETS.values(), *chunks.PRESETS.values(), *finetune.PRESETS.values())
