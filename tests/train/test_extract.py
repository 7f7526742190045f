from pathlib import PurePosixPath

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import streamvid as sv
import train
from tests.support import backbones
from tests.support.commands import fails, succeeds
from tests.support.ranks import torchrun
from train import extract, run
from train.scoring.extraction import file_names

QUICK = ["--workers", 0, "--device", "cpu"]


def saved(folder):
    return {path.relative_to(folder).as_posix(): dict(np.load(path)) for path in sorted(folder.rglob("*.npz"))}


def test_a_bare_backbone_gives_timms_features_of_each_window(motions, tmp_path):
    network, file = backbones.write_folder(tmp_path / "vit"), motions / "videos/rise/v_rise_g01_c01.mp4"
    options = ["--backbone", tmp_path / "vit", "--frames", 6, "--window", 0.2, "--hop", 0.2, "--out", tmp_path / "f"]
    succeeds(extract.main, "--stream", file, *options, *QUICK)
    (found,) = saved(tmp_path / "f").values()
    mean, std = torch.tensor([backbones.MEAN, backbones.STD])[..., None, None]
    with torch.no_grad():
        frames = network((sv.Video(file).read(size=(32, 32)) / 255 - mean) / std).numpy()
    assert found["features"] == pytest.approx(np.stack([frames[n : n + 6].mean(0) for n in (0, 6, 9)]), abs=1e-4)
    assert np.stack([found["start"], found["end"]]) == pytest.approx(
        np.array([[0, 0.2, 0.3], [0.2, 0.4, 0.5]]), abs=1e-3
    )


def test_a_runs_features_are_what_its_last_layer_reads(shards, data, tmp_path):
    arguments = ["--stream", shards, *QUICK]
    succeeds(run.main, *arguments, "--preset", "small", "--frames", 2, "--max-steps", 1, "--out", tmp_path / "run")
    succeeds(extract.main, tmp_path / "run", *arguments, "--split", "val", "--out", tmp_path / "f")
    model, val = train.load(tmp_path / "run", device="cpu"), data.subset("val")
    features = torch.cat(
        [torch.from_numpy(saved(tmp_path / "f")[f"{path}.npz"]["features"]) for path in val.column("path")]
    )
    layers = [stream[-1] for stream in model.network.backbones.values()]
    logits = sum(layer(part) for layer, part in zip(layers, features.chunk(2, 1), strict=True))
    torch.testing.assert_close(logits.softmax(1), model.predict(val, clips=1, crops=1)["class"])


def test_it_goes_on_where_it_stopped_on_any_number_of_ranks(finetuned, shards, tmp_path):
    arguments = [finetuned, "--stream", shards, "--split", "test", "--window", 0.5, "--out", tmp_path, "--workers", 0]
    succeeds(extract.main, *arguments, "--device", "cpu")
    whole, files = saved(tmp_path), sorted(tmp_path.rglob("*.npz"))
    for file in files[:3]:
        file.unlink()
    kept = [file.stat().st_mtime_ns for file in files[3:]]
    result = torchrun(2, "-m", "train.extract", *arguments)
    assert "of 3 videos" in result.out and "3 were there" in result.out, result.err
    torch.testing.assert_close(saved(tmp_path), whole)
    assert [file.stat().st_mtime_ns for file in files[3:]] == kept
    assert "differ in their hop" in fails(extract.main, *arguments, "--hop", 0.1)
    assert "differ in their videos" in fails(extract.main, *arguments, "--split", "val")
    (tmp_path / "features.json").unlink()
    assert "no record of writing" in fails(extract.main, *arguments)
    assert "is for a bare backbone" in fails(extract.main, *arguments, "--frames", 2)
    assert "Name a checkpoint" in fails(extract.main, *arguments[1:])


@given(st.lists(st.text("aA./01\\", max_size=5), min_size=1, max_size=8))
def test_file_names_are_distinct_and_stay_inside_the_folder(sources):
    names = file_names(sources)
    assert len({PurePosixPath(name.lower()) for name in names}) == len(sources)
    assert not any(name.startswith("/") or ".." in PurePosixPath(name).parts or "\\" in name for name in names)
