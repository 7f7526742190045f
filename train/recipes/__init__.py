"""Recipes: a model, its data pipeline and its schedule."""

from train.recipes import chunks, tcdc
from train.recipes.base import Recipe, TestView

__all__ = ["PRESETS", "Recipe", "TestView"]

PRESETS: dict[str, dict[str, Recipe]] = {"tcdc": {**tcdc.PRESETS}, "chunks": {**chunks.PRESETS}}
