import pytest

from shards_tool.__main__ import main as shards_tool
from tests.support import backbones
from tests.support.commands import succeeds
from train import run, synthetic


@pytest.fixture(scope="session")
def backbone(tmp_path_factory):
    backbones.write_folder(folder := tmp_path_factory.mktemp("backbone"))
    return folder


@pytest.fixture(scope="session")
def motions(tmp_path_factory):
    """A folder with `videos` whose classes differ by motion alone, and their `shards`."""
    folder = tmp_path_factory.mktemp("motions")
    synthetic.write_action_clips(folder / "videos", groups=16, frames=15, size=(48, 64))
    succeeds(shards_tool, "pack", folder / "videos", "--out", folder / "shards", "--shards", 1)
    return folder


@pytest.fixture(scope="session")
def finetuned(motions, tmp_path_factory):
    """A run on `motions`, whose backbone's files are gone."""
    backbones.write_folder(folder := tmp_path_factory.mktemp("gone"))
    arguments = ["--stream", motions / "shards", "--recipe", "finetune", "--backbone", folder, "--epochs", 2]
    succeeds(run.main, *arguments, "--out", motions / "run", "--workers", 0, "--device", "cpu")
    for path in folder.iterdir():
        path.unlink()
    return motions / "run"
