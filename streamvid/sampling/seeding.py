"""Random draws that depend on what they are for, and on nothing that happened before."""

import hashlib

import numpy as np


def digest(*parts: int | str, size: int) -> bytes:
    return hashlib.shake_128("/".join(map(str, parts)).encode()).digest(size)


def generator(seed: int, epoch: int, sample: int, purpose: str, view: int = 0) -> np.random.Generator:
    purpose = f"{purpose}/view {view}" if view else purpose
    return np.random.default_rng(int.from_bytes(digest(seed, epoch, sample, purpose, size=16)))
