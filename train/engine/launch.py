"""From `train.run`'s options to a running loop."""

import argparse
import contextlib
import dataclasses
import hashlib
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch

import streamvid as sv
from train.engine import census
from train.engine import ranks as job
from train.engine.checkpoint import Checkpoint
from train.engine.features import FeatureLoader
from train.engine.loop import Loader, Training
from train.engine.run_folder import RunFolder
from train.engine.stepper import Stepper
from train.models.classifier import Classifier
from train.options import open_dataset
from train.recipes import Recipe, TestView, presets_of
from train.recipes.finetune import Finetune
from train.scoring.epic import count_actions

_FROZEN_BATCH = 4  # Videos that pass through a frozen backbone at once on a CPU.


class _Start(NamedTuple):
    checkpoint: Checkpoint  # Without its weights, which the model now holds.
    model: Classifier
    data: sv.Dataset
    folder: RunFolder


def _changes(options: argparse.Namespace) -> dict[str, object]:
    return {name: value for name in options.recipe_options if (value := getattr(options, name)) is not None}


def _changed(recipe: Recipe, options: argparse.Namespace) -> Recipe:
    for name in _changes(options).keys() - vars(recipe).keys():
        raise sv.InputError(f"--{name.replace('_', '-')} does not apply to the {recipe.name} recipe.")
    return dataclasses.replace(recipe, **_changes(options))  # type: ignore[arg-type]


def _preset(recipe: str, name: str | None) -> Recipe:
    presets = presets_of(recipe)
    if name is not None and name not in presets:
        raise sv.InputError(f"The {recipe} recipe has no preset {name!r}, only {', '.join(presets)}.")
    return presets[name or next(iter(presets))]


def _require_unchanged(path: Path, was: Mapping[str, object], asked: dict[str, object]) -> None:
    for name, value in asked.items():
        if value is not None and value != was[name]:
            raise sv.InputError(
                f"{path} was trained with --{name.replace('_', '-')} {was[name]}, not {value}. Leave the option out."
            )


def _training_data(options: argparse.Namespace, fold: int, *, with_val: bool) -> sv.Dataset:
    data = open_dataset(options, "train", fold)
    return data.subset(["train", "val"]) if with_val and "val" in data.splits else data


def _listed(data: sv.Dataset, options: argparse.Namespace) -> str:
    """A hash of the rows and labels that a list gave for training and validation."""
    if not options.list:
        return ""
    rows = data.subset([split for split in ("train", "val") if split in data.splits])
    labels = b"".join(column.astype("<i4").tobytes() for column in rows.labels.values())
    return hashlib.sha256(rows.fingerprint.encode() + labels).hexdigest()[:32]


def _continued(
    source: Checkpoint, recipe: Recipe, options: argparse.Namespace, data: sv.Dataset, ranks: job.Ranks
) -> Classifier:
    """A model with those of the `--init` checkpoint's weights that fit it."""
    if options.weights:
        raise sv.InputError(f"The weights come from {options.init}. Leave --weights out.")
    if isinstance(recipe, Finetune):
        _require_unchanged(options.init, vars(source.recipe), {"backbone": options.backbone, "size": options.size})
    model = recipe.model(data.label_classes, count_actions(data))
    weights = model.state_dict()
    # A last layer is for its own classes, even if the new ones are as many.
    fresh = () if source.classes == data.label_classes else model.last_layers()
    fitting = {
        key: value
        for key, value in source.weights.items()
        if key in weights and value.shape == weights[key].shape and not key.startswith(fresh)
    }
    if not fitting:
        raise sv.InputError(f"No weights of {options.init} fit this model.")
    ranks.say(f"Fine-tuning: {len(fitting)} of {len(weights)} tensors come from {options.init}.")
    model.load_state_dict(weights | fitting)
    return model


def _claim(folder: RunFolder, ranks: job.Ranks, held: contextlib.ExitStack) -> None:
    """Keep other runs out of the folder for as long as `held` is open."""
    held.callback(folder.lock.release)
    if ranks.any(ranks.is_first and not folder.lock.acquire())[0]:
        raise sv.InputError(f"Another run is writing to {folder.path}. Wait for it, or choose another --out.")


def _new_run(options: argparse.Namespace, ranks: job.Ranks, held: contextlib.ExitStack) -> _Start:
    fold = options.fold or 1
    data = _training_data(options, fold, with_val=options.with_val)
    census.require_a_choice(data)
    source = Checkpoint.load(options.init) if options.init else None
    if source is not None:
        was = {"recipe": source.recipe.name, "preset": source.recipe.preset}
        _require_unchanged(options.init, was, {"recipe": options.recipe, "preset": options.preset})
    name = options.recipe or ("tcdc" if data.classes else "chunks")
    recipe = _changed(source.recipe if source else _preset(name, options.preset), options)
    folder = RunFolder(options.out or Path("runs", f"{recipe.name}-{recipe.preset}"))
    _claim(folder, ranks, held)
    folder.check_is_ours()
    if ranks.any(folder.holds_a_run())[0] and not options.overwrite:
        raise sv.InputError(f"{folder.path} holds an earlier run. Pass --resume, --overwrite or another --out.")

    torch.manual_seed(recipe.seed)
    actions, with_val = count_actions(data), data.split != "train"
    untrained = census.absent_classes(data)
    if source is None:
        recipe, model = recipe.begin(data.label_classes, actions, options.weights)
        origin: dict[str, Any] = {"pretrained_on": recipe.pretrained_on}
    else:
        model = _continued(source, recipe, options, data, ranks)
        earlier = (source.pretrained_on or recipe.pretrained_on) if source.classes == data.label_classes else "videos"
        origin = {"pretrained_on": earlier, "trained_on": source.trained_on}
        if source.classes == data.label_classes:  # The last layer is kept, with what it has learned.
            before = {label: set(names) for label, names in source.untrained.items()}
            untrained = {label: [name for name in untrained[label] if name in before[label]] for label in before}
    start = Checkpoint(
        recipe,
        data.label_classes,
        actions,
        fold,
        {},
        with_val=with_val,
        balance=options.balance,
        listed=_listed(data, options),
        untrained=untrained,
        **origin,
    )
    return _Start(start, model.placed(ranks.device), data, folder)


def _resumed_run(options: argparse.Namespace, ranks: job.Ranks, held: contextlib.ExitStack) -> _Start:
    if options.weights:
        raise sv.InputError("A resumed run takes all its weights from its last.pt. Leave --weights out.")
    if options.resume is not True:
        path = RunFolder(options.resume).last if options.resume.is_dir() else options.resume
    elif options.out:
        path = RunFolder(options.out).last
    else:
        found = sorted(Path("runs").glob(f"{options.recipe or '*'}-{options.preset or '*'}/last.pt"))
        if len(found) != 1:
            raise sv.InputError(f"runs/ holds {len(found)} runs that could be resumed. Name one with --out.")
        path = found[0]
    if not path.exists():
        raise sv.InputError(f"{path} does not exist, so there is nothing to resume.")
    folder = RunFolder(options.out or path.parent)
    _claim(folder, ranks, held)
    folder.check_is_ours(resumed=path)
    if folder.holds_a_run() and folder.last.resolve() != path.resolve():
        raise sv.InputError(
            f"Resuming {path} would replace the run in {folder.path}. Resume its last.pt, or choose another --out."
        )
    start = Checkpoint.load(path)
    if start.progress is None:
        raise sv.InputError(f"{path} holds only weights. Resume from last.pt, or fine-tune with --init.")
    recipe = _changed(start.recipe, options)
    asked = {
        **_changes(options),
        "epochs": None,
        "recipe": options.recipe,
        "preset": options.preset,
        "fold": options.fold,
    }
    _require_unchanged(path, {**vars(start.recipe), "recipe": recipe.name, "fold": start.fold}, asked)
    for flag in "with_val", "balance":
        if getattr(options, flag) and not getattr(start, flag):
            raise sv.InputError(f"{path} was trained without --{flag.replace('_', '-')}. Leave the option out.")
    data = _training_data(options, start.fold, with_val=start.with_val)
    if _listed(data, options) != start.listed:
        was = "another --list. Pass the same one, unchanged" if start.listed else "no --list. Leave the option out"
        raise sv.InputError(f"{path} was trained with {was}.")
    start.require_classes(data, path)
    return _Start(dataclasses.replace(start, recipe=recipe, weights={}), start.model(ranks.device), data, folder)


def _loaders(
    run: _Start, batch_size: int, options: argparse.Namespace, ranks: job.Ranks, held: contextlib.ExitStack
) -> tuple[Loader, Loader | None]:
    """For training and, if some videos are held out, for validation."""
    start, data, recipe = run.checkpoint, run.data, run.checkpoint.recipe
    val = data.subset("val") if "val" in data.splits and not start.with_val else None

    def loader(data: sv.Dataset, view: TestView | None, on_error: str = "raise") -> sv.Loader:
        size = _FROZEN_BATCH if run.model.frozen and ranks.device.type != "cuda" else batch_size
        loading = {"batch_size": size, "device": ranks.device, "workers": options.workers, "on_error": on_error}
        return held.enter_context(recipe.loader(data, view, **loading))

    drawn = data.weighted("balanced") if start.balance else data
    if not run.model.frozen:
        return loader(drawn, None, options.on_error), None if val is None else loader(val, TestView())
    source = loader(data, TestView(), options.on_error)
    return (
        FeatureLoader(source, ranks, batch_size=batch_size, seed=recipe.seed, weights=drawn.rows.weights),
        None if val is None else FeatureLoader(loader(val, TestView()), ranks, batch_size=batch_size),
    )


def launch(options: argparse.Namespace) -> None:
    with job.join(options.device) as ranks, contextlib.ExitStack() as held:
        start, model, data, folder = run = (_resumed_run if options.resume else _new_run)(options, ranks, held)
        if ranks.is_first:  # It writes the checkpoints.
            start = start.having_seen(data.contents)
        recipe, device = start.recipe, ranks.device
        stepper = Stepper(model, recipe, ranks, compiled=options.compile)
        train, val = _loaders(run, stepper.batch_size, options, ranks, held)
        training = Training(start, stepper, train, val, folder, ranks)

        parameters = sum(parameter.numel() for parameter in model.parameters())
        ranks.say(
            f"Recipe {recipe.name}, preset {recipe.preset}: {parameters:,} parameters, "
            f"on {ranks.world_size} x {device}."
        )
        ranks.say(
            f"{len(data):,} training and {0 if val is None else len(val.dataset):,} validation videos. "
            f"Writing to {folder.path}."
        )
        ranks.say(census.summary(data))
        if ranks.is_first and val is not None:
            trained_on = data.contents if start.trained_on is None else start.trained_on.numpy()
            if len(seen := census.seen_rows(val.dataset, trained_on)):
                ranks.say(f"Warning: {census.overlap(val.dataset, seen, trained_on, same_set=True)}")
        if device.type == "cpu" and recipe.preset in ("paper", "full"):
            ranks.say(
                f"This run is on the CPU, where the {recipe.preset} preset can take days. --preset small suits a CPU."
            )
        if val is None:
            ranks.say("Nothing validates, so the training loss steers the schedule, and best.pt is the latest epoch.")
        for name, loader in ("training", train), ("validation", val):
            if isinstance(loader, FeatureLoader):
                loader.fill(model, f"Features of the {name} videos")
        if ranks.is_first:
            if options.overwrite:
                folder.clear()
            folder.write_settings(
                {
                    "recipe": recipe.name,
                    **vars(recipe),
                    "fold": start.fold,
                    "with_val": start.with_val,
                    "balance": start.balance,
                    "ranks": ranks.world_size,
                    "device": str(device),
                    "videos": len(data),
                    "data_fingerprint": data.fingerprint,
                }
            )
        try:
            signal = training.run(options.max_steps, options.save_every)
        except RuntimeError as error:
            if "DataLoader worker" not in str(error):
                raise
            raise sv.StreamvidError(
                "A loader's worker died. Was memory short? Lower --workers; --resume goes on from the last save."
            ) from error
        ranks.say(
            f"{'Stopped; --resume goes on from here' if signal else 'Done'}. Saved {folder.last} and {folder.best}."
        )
        ranks.any(False)  # Under torchrun, a rank that left early would have the first one killed while it saves.
    if signal:
        sys.exit(128 + signal)
