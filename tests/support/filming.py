"""Frames of a picture as a known camera sees it."""

import math

import cv2
import numpy as np


def film(picture, size, fps, seconds, *, pan=0.0, tilt=0.0, roll=0.0, zoom=0.0, shake=0.0, thing=None, view=0.45):
    """Rates are as in the scores. `shake` is the amplitude of a sway at 2.3 Hz, and `view` the share of the picture's
    short side that is in view. `thing` is a picture that crosses the frame leftward, at 0.25 short sides a second.
    """
    (height, width), short, count = size, min(size), round(fps * seconds)
    times = np.arange(count) / fps
    # Pixels of the picture to one of the frame, as a complex number whose angle is the camera's roll.
    lens = view * min(picture.shape[:2]) / short * np.exp((-zoom + 1j * roll) * (times - seconds / 2))
    if (excess := abs(lens).min()) > 1:
        picture = cv2.resize(picture, None, fx=1 / excess, fy=1 / excess, interpolation=cv2.INTER_AREA)
        lens /= excess
    centres = np.cumsum(lens * complex(pan, -tilt) * short / fps) + lens * short * shake * np.sin(4.6 * math.pi * times)
    centres += complex(*picture.shape[1::-1]) / 2 - centres.mean()
    for time, a, centre in zip(times, lens, centres, strict=True):
        corner = centre - a * complex(width - 1, height - 1) / 2
        matrix = np.array([[a.real, -a.imag, corner.real], [a.imag, a.real, corner.imag]])
        flags = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
        frame = cv2.warpAffine(picture, matrix, (width, height), flags=flags, borderMode=cv2.BORDER_REFLECT)
        if thing is not None:
            left = (width - thing.shape[1]) / 2 - 0.25 * short * (time - seconds / 2)
            place = np.array([[1, 0, left], [0, 1, (height - len(thing)) * 0.6]])
            cv2.warpAffine(thing, place, (width, height), frame, borderMode=cv2.BORDER_TRANSPARENT)
        yield frame
