import pytest
import torch

import streamvid as sv
from streamvid import transforms as T
from streamvid.sampling import View, generator
from tests.support import videos


def load(data, *transforms, size=None, **options):
    loader = sv.Loader(
        data, sv.Clip(2), batch_size=24, size=size, transforms=transforms, workers=0, device="cpu", **options
    )
    return next(iter(loader))["rgb"]


def same(clips, ctx):
    return clips


@pytest.mark.parametrize("size", [None, 36])
@pytest.mark.parametrize(
    "steps",
    [
        [T.CenterCrop((21, 30))],
        [T.RandomCrop(25), T.RandomFlip()],
        [T.RandomFlip(), T.RandomCrop(30), T.RandomCrop(11)],
    ],
)
def test_cropping_while_decoding_equals_cropping_afterwards(data, size, steps):
    # A custom transform in first place moves the crops onto the device; a flip that never happens does not.
    assert (load(data, T.RandomFlip(0), *steps, size=size).int() - load(data, same, *steps, size=size)).abs().max() <= 1


def test_centre_crop_is_the_middle(data):
    assert torch.equal(load(data, T.CenterCrop((20, 30))), load(data)[..., 14:34, 17:47])


def test_each_sample_draws_once_for_all_its_frames(data):
    whole, crops, places = load(data), load(data, T.RandomCrop(44), T.RandomFlip()), []
    for clip, crop in zip(whole, crops, strict=True):
        boxes = [(y, x, flip) for y in range(5) for x in range(21) for flip in ([], [-1])]
        (place,) = [
            (y, x, bool(flip))
            for y, x, flip in boxes
            if torch.equal(clip[..., y : y + 44, x : x + 44].flip(flip), crop)
        ]
        places.append(place)
    assert len(set(places)) > 18 and {flip for _, _, flip in places} == {True, False}


def test_corner_crop_takes_the_papers_scales_at_five_places(data):
    view = View.whole((100, 200))
    boxes = {T.CornerCrop(32).place(view, generator(0, 0, n, "")).box for n in range(600)}
    places = [(0, 0), (1, 0), (0, 1), (1, 1), (0.5, 0.5)]
    assert boxes == {(int((200 - s) * x), int((100 - s) * y), s, s) for s in (100, 84, 71, 59, 50) for x, y in places}
    on_device = load(data, same, T.CornerCrop(32)).float()
    assert (load(data, T.RandomFlip(0), T.CornerCrop(32)) - on_device).abs().mean() < 2.5


def test_videos_of_any_shape_share_a_batch_with_a_crop_and_are_named_without(tmp_path, dataset_of):
    data = dataset_of(*(videos.write_numbered(tmp_path / f"{h}.mp4", 3, (h, w)) for h, w in [(48, 64), (80, 36)]))
    assert load(data, T.RandomCrop(24), size=24).shape == load(data, same, T.RandomCrop(24)).shape == (2, 2, 3, 24, 24)
    with pytest.raises(ValueError, match=r"48\.mp4 and 80\.mp4 cannot share a batch"):
        load(data, size=24)
    with pytest.raises(ValueError, match=r"80\.mp4: a crop of 40x40 does not fit"):
        load(data, T.CenterCrop(40))


def test_normalize_refuses_statistics_in_levels():
    with pytest.raises(sv.InputError, match="by 255"):
        T.Normalize([123.675, 116.28, 103.53], [58.395, 57.12, 57.375])
