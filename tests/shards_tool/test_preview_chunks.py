import numpy as np
from PIL import Image, ImageSequence

from shards_tool.__main__ import main as shards_tool
from tests.support.commands import succeeds


def test_the_path_in_the_chunks_gif_keeps_its_four_colours(shards, tmp_path):
    succeeds(shards_tool, "preview", shards, "--show", "chunks", "--size", 48, "--out", tmp_path / "a.gif")
    with Image.open(tmp_path / "a.gif") as gif:
        plots = [np.array(page.convert("RGB"))[14:, -320:] for page in ImageSequence.Iterator(gif)]
    assert len(plots) == 6 and all(np.array_equal(plot, plots[0]) for plot in plots)
    for colour in (31, 119, 180), (255, 127, 14), (44, 160, 44), (214, 39, 40):
        assert (np.abs(plots[0] - np.array(colour)).max(2) < 8).sum() > 30
