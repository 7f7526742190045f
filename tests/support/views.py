"""A recipe's test views, the slow way."""

import dataclasses

import streamvid as sv
from streamvid import transforms as T
from train.recipes import TestView


def single_view_loaders(recipe, data, clips, **options):
    """A loader for each of `clips` places in time and five in the frame."""
    pipeline, loaders = recipe.pipeline(TestView()), []
    for at in ((number + 0.5) / clips for number in range(clips)):
        sampler = dataclasses.replace(pipeline["sampler"], at=at)
        outputs = {
            name: dataclasses.replace(output, at=at) if isinstance(output, T.EgoChunks) else output
            for name, output in pipeline["outputs"].items()
        }
        for x, y in (0.5, 0.5), (0, 0), (0, 1), (1, 0), (1, 1):
            steps = {"size": recipe.size, "transforms": [T.FixedCrop(recipe.crop, x, y)], "outputs": outputs}
            loaders.append(sv.Loader(data, sampler, workers=0, device="cpu", **steps, **options))
    return loaders
