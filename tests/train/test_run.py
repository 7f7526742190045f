import errno
import io
import json

import pytest
import torch

from tests.support.commands import fails, succeeds
from train.engine.loop import Training
from train.run import main


@pytest.fixture
def quick(shards, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return [
        "--stream",
        shards / "<000..003>.tar",
        "--preset",
        "small",
        "--frames",
        2,
        "--batch-size",
        4,
        "--workers",
        0,
        "--device",
        "cpu",
    ]


def weights(path):
    return torch.load(path, weights_only=True)["model"]


def records(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


def test_the_loss_falls_on_real_clips(real_shards, tmp_path):
    succeeds(main, "--stream", real_shards, "--preset", "small", "--frames", 2, "--epochs", 7, "--out", tmp_path)
    first, *_, last = records(tmp_path)
    assert last["train_loss"] < 0.8 * first["train_loss"] and 0 < last["data_wait"] < 1
    assert {path.name for path in tmp_path.iterdir()} >= {"last.pt", "best.pt", "settings.json", "curves.png"}


def test_the_paper_preset_is_the_default_and_says_that_it_is_on_a_cpu(shards, tmp_path):
    out = succeeds(main, "--stream", shards, "--batch-size", 1, "--max-steps", 1, "--out", tmp_path, "--device", "cpu")
    assert "preset paper" in out and "--preset small suits a CPU" in out and records(tmp_path)[-1]["step"] == 1
    for checkpoint in tmp_path.glob("*.pt"):
        checkpoint.unlink()  # 1.5 GB.


@pytest.mark.parametrize("stop", [3, 4])  # Inside an epoch, and at its end.
def test_a_resumed_run_ends_with_the_same_weights(quick, tmp_path, stop):
    succeeds(main, *quick, "--epochs", 2, "--out", "whole")
    succeeds(main, *quick, "--epochs", 2, "--max-steps", stop)
    succeeds(main, *quick, "--resume", "--workers", 1)
    resumed = tmp_path / "runs/tcdc-small"
    torch.testing.assert_close(weights(resumed / "last.pt"), weights("whole/last.pt"), rtol=0, atol=0)
    for name in "step", "train_loss", "val_loss":
        assert [r[name] for r in records(resumed)] == [r[name] for r in records(tmp_path / "whole")]


def test_an_earlier_run_is_replaced_only_when_asked(quick, tmp_path):
    last = tmp_path / "runs/tcdc-small/last.pt"
    assert "0 runs" in fails(main, *quick, "--resume")
    succeeds(main, *quick, "--max-steps", 1)
    before = last.read_bytes()
    assert "holds an earlier run" in fails(main, *quick, "--max-steps", 2)
    assert "--theta 0.7, not 0.2" in fails(main, *quick, "--resume", "--theta", 0.2)
    assert last.read_bytes() == before
    succeeds(main, *quick, "--max-steps", 2, "--overwrite")
    assert last.read_bytes() != before


def test_a_loss_that_is_not_finite_keeps_the_last_good_checkpoint(quick):
    assert "not finite" in fails(main, *quick, "--lr", 1e30, "--save-every", 1, "--out", "run")
    assert all(value.isfinite().all() for value in weights("run/last.pt").values())


def test_mistakes_give_one_clear_message(quick, own_shards):
    assert "has no preset 'huge'" in fails(main, *quick, "--preset", "huge")
    assert "No shard matches" in fails(main, "--stream", "none/*.tar")
    (own_shards / "002.tar").write_bytes(b"")
    assert "002.tar is empty" in fails(main, "--stream", own_shards)


def test_a_second_run_in_one_folder_is_refused(quick, tmp_path, monkeypatch):
    real, refusals = Training.run, []

    def run(*arguments):
        stopped = real(*arguments)
        refusals.extend(fails(main, *quick, *more) for more in ([], ["--overwrite"], ["--resume"]))
        return stopped

    with monkeypatch.context() as patch:
        patch.setattr(Training, "run", run)
        succeeds(main, *quick, "--max-steps", 1)
    assert ["Another run is writing" in text for text in refusals] == [True] * 3
    succeeds(main, *quick, "--max-steps", 2, "--resume")
    assert not list((tmp_path / "runs/tcdc-small").glob(".*"))


@pytest.mark.parametrize("more", [[], ["--overwrite"]])
@pytest.mark.parametrize("name", ["settings.json", "best.pt", "curves.png", "metrics.jsonl"])
def test_another_programs_files_are_not_overwritten(quick, tmp_path, name, more):
    (tmp_path / name).write_text("mine")
    assert f"did not write {tmp_path / name}" in fails(main, *quick, "--out", tmp_path, *more)
    assert (tmp_path / name).read_text() == "mine"


def test_a_checkpoint_that_was_moved_resumes_but_replaces_nothing_beside_it(quick, tmp_path):
    succeeds(main, *quick, "--max-steps", 1)
    last = (tmp_path / "runs/tcdc-small/last.pt").rename(tmp_path / "last.pt")
    (tmp_path / "curves.png").write_text("mine")
    assert "did not write" in fails(main, *quick, "--max-steps", 2, "--resume", last)
    (tmp_path / "curves.png").rename(tmp_path / "mine.png")
    succeeds(main, *quick, "--max-steps", 2, "--resume", last)


def test_a_failed_save_names_its_real_cause(quick, tmp_path, monkeypatch):
    class Full(io.FileIO):
        def write(self, data):
            if self.tell() > 5000:
                raise OSError(errno.ENOSPC, "No space left on device")
            return super().write(data)

    def die(*_):
        raise RuntimeError("DataLoader worker (pid 7) is killed by signal: Killed.")

    real = torch.save
    monkeypatch.setattr(torch, "save", lambda fields, file: real(fields, Full(file.fileno(), "w", closefd=False)))
    assert "No space left on device" in fails(main, *quick, "--max-steps", 1)
    monkeypatch.setattr(torch, "save", die)
    message = fails(main, *quick, "--max-steps", 1)
    assert "worker died" in message and "disk" not in message
