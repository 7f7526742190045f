"""Which epoch `best.pt` keeps."""

import math
from collections.abc import Sequence

_STANDARD_ERRORS = 1.645  # One-sided, at 95%.


def keeps_latest(accuracies: Sequence[float], videos: int) -> bool:
    """Whether the latest epoch stays the choice, given each epoch's top-1 on so many validation videos.

    The highest of many noisy scores is mostly luck, and validation loss rises with confidence while accuracy still
    improves. So more training is trusted until validation shows, beyond its own noise, that it has done harm.
    """
    highest, latest = max(accuracies), accuracies[-1]
    mean = (highest + latest) / 2
    return highest - latest <= _STANDARD_ERRORS * math.sqrt(2 * mean * (1 - mean) / videos)
