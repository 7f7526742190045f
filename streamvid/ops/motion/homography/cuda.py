"""RANSAC's steps on CUDA. The functions mirror those of `cpu`; the kernels are in `ransac.cu`."""

from torch import Tensor

from streamvid._kernels.transfer import upload
from streamvid.ops import cuda
from streamvid.ops.motion.homography.rules import SAMPLES, Rules
from streamvid.ops.motion.matching import Matches

_SOURCE = "motion/homography/ransac.cu"


def choose(matches: Matches, rules: Rules) -> Tensor:
    (count, size), device = matches.valid.shape, matches.valid.device
    chosen = matches.source.new_empty((count, 8))
    arguments = *matches, upload(SAMPLES, device), upload(rules, device), chosen, size
    cuda.launch(_SOURCE, "choose", count, *arguments, THREADS=len(SAMPLES))
    return chosen


def refine(matches: Matches, chosen: Tensor, rules: Rules, out: tuple[Tensor, ...]) -> None:
    count, size = matches.valid.shape
    cuda.launch(_SOURCE, "refine", count, *matches, chosen, upload(rules, chosen.device), *out, size, THREADS=32)
