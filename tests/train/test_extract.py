import json
import shutil
from pathlib import PurePosixPath

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import streamvid as sv
import train
from shards_tool.__main__ import main as shards_tool
from streamvid.storage import RefusedError, StorageError
from tests.support import backbones
from tests.support.commands import call, fails, succeeds
from tests.support.ranks import torchrun
from train import extract, predict, run
from train.scoring.bad_videos import each_good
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
    (tmp_path / "features.json").unlink()
    assert "no record of writing" in fails(extract.main, *arguments)
    assert "is for a bare backbone" in fails(extract.main, *arguments, "--frames", 2)
    assert "Name a checkpoint" in fails(extract.main, *arguments[1:])


@given(st.lists(st.text("aA./01\\", max_size=5), min_size=1, max_size=8))
def test_file_names_are_distinct_and_stay_inside_the_folder(sources):
    names = file_names(sources)
    assert len({PurePosixPath(name.lower()) for name in names}) == len(sources)
    assert not any(name.startswith("/") or ".." in PurePosixPath(name).parts or "\\" in name for name in names)


def test_bad_videos_are_named_and_only_new_or_changed_ones_are_done_again(finetuned, motions, tmp_path):
    folder, clips = tmp_path / "videos", sorted(motions.glob("videos/*/*g01*"))
    folder.mkdir()
    for name, clip in zip("ace", clips, strict=False):
        shutil.copy(clip, folder / f"{name}.mp4")
    (folder / "b.mp4").write_bytes(b"")
    (folder / "d.mp4").write_bytes(clips[0].read_bytes()[:300])
    arguments = [finetuned, "--out", tmp_path / "f", *QUICK, "--stream"]
    predicted = call(predict.main, finetuned, folder, "--json", *QUICK)
    for result in call(extract.main, *arguments, folder), predicted:
        assert result.code == 1 and all(part in result.err for part in ("b.mp4", "d.mp4", "2 of the 5"))
    assert [one["class"][0]["name"] for one in json.loads(predicted.out)] == [clip.parent.name for clip in clips[:3]]
    before = saved(tmp_path / "f")
    assert list(before) == ["a.mp4.npz", "c.mp4.npz", "e.mp4.npz"]

    (folder / "b.mp4").unlink()
    shutil.copy(clips[0], folder / "d.mp4")
    shutil.copy(clips[1], folder / "e.mp4")
    assert "of 2 videos" in succeeds(extract.main, *arguments, folder)
    after = saved(tmp_path / "f")
    torch.testing.assert_close([after["d.mp4.npz"], after["e.mp4.npz"]], [before["a.mp4.npz"], before["c.mp4.npz"]])
    assert "of another video" in fails(extract.main, *arguments, shutil.copytree(folder, tmp_path / "other"))


@given(st.lists(st.booleans(), max_size=12), st.integers(1, 12))
def test_each_bad_row_is_found_though_it_fails_its_whole_batch(is_bad, batch):
    def work(rows):
        for first in range(0, len(rows), batch):
            for row in filter(is_bad.__getitem__, rows[first : first + batch]):
                raise sv.VideoError(str(row))
            yield from rows[first : first + batch]

    found = list(each_good(range(len(is_bad)), work, faults := []))
    assert found == [(row, row) for row, bad in enumerate(is_bad) if not bad]
    assert faults == [str(row) for row, bad in enumerate(is_bad) if bad]


def test_a_store_that_is_down_ends_the_run_but_a_missing_file_does_not():
    def failing(error):
        def work(rows):
            calls.append(rows)
            raise error

        return each_good(range(4), work, faults)

    calls, faults = [], []
    with pytest.raises(StorageError):
        list(failing(StorageError("7 tries failed")))
    assert len(calls) == 1 and not faults
    assert not list(failing(RefusedError("It does not exist."))) and len(faults) == 4


def test_a_split_is_that_of_the_checkpoints_fold(motions, backbone, tmp_path):
    names = sorted(path.relative_to(motions / "videos").as_posix() for path in motions.glob("videos/*/*g0[1-4]*"))
    tested = {fold: [name for name in names if f"g0{fold}" in name] for fold in (1, 2, 3)}
    for name in names:
        (tmp_path / "videos" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(motions / "videos" / name, tmp_path / "videos" / name)
    for fold, held_out in tested.items():
        (tmp_path / f"videos/testlist0{fold}.txt").write_text("\n".join(held_out))
        (tmp_path / f"videos/trainlist0{fold}.txt").write_text("\n".join(sorted(set(names) - set(held_out))))
    succeeds(shards_tool, "pack", tmp_path / "videos", "--out", tmp_path / "shards", "--shards", 1)
    arguments = ["--stream", tmp_path / "shards", *QUICK]
    recipe = ["--recipe", "finetune", "--backbone", backbone, "--max-steps", 1]
    succeeds(run.main, *arguments, *recipe, "--fold", 2, "--out", tmp_path / "run")
    succeeds(extract.main, tmp_path / "run", *arguments, "--split", "test", "--out", tmp_path / "f")
    assert list(saved(tmp_path / "f")) == [f"{name}.npz" for name in tested[2]]


def test_a_link_to_nothing_is_one_bad_video(finetuned, motions, tmp_path):
    (folder := tmp_path / "videos").mkdir()
    shutil.copy(min(motions.glob("videos/*/*")), folder / "a.mp4")
    (folder / "b.mp4").symlink_to(tmp_path / "gone.mp4")
    result = call(extract.main, finetuned, "--out", tmp_path / "f", *QUICK, "--stream", folder)
    assert result.code == 1 and "b.mp4 (a link to nothing)" in result.err and "1 of the 2" in result.err
    assert list(saved(tmp_path / "f")) == ["a.mp4.npz"]
    assert [row.scores is None for row in sv.score(folder).rows] == [False, True]
