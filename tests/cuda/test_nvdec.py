import ctypes

import av
import numpy as np
import pytest
import torch

import streamvid as sv
from streamvid.loading.decoder import Decoder
from streamvid.loading.items import CROPPED, Item
from streamvid.loading.pipeline import Pipeline
from streamvid.video import nvdec, scan
from streamvid.video.render import Renderer
from tests.support import videos


def bt709(stream):
    stream.codec_context.colorspace = 1


KINDS = {
    "h264": {},
    "bt709": {"setup": bt709},
    "full range": {"pix_fmt": "yuvj420p"},
    "ten bits": {"codec": "libx265", "pix_fmt": "yuv420p10le", "x265__params": "log-level=none:pools=none"},
}


def clip(tmp_path, kind):
    return videos.write_numbered(tmp_path / "a.mp4", 12, (144, 192), g=5, **KINDS[kind])


@pytest.mark.nvdec
@pytest.mark.parametrize("size", [None, 100])
@pytest.mark.parametrize("kind", KINDS)
def test_nvdec_decodes_and_gives_the_cpus_pixels(tmp_path, dataset_of, caplog, kind, size):
    data = dataset_of(clip(tmp_path, kind))
    ours, theirs = (
        next(iter(sv.Loader(data, sv.Segments(5), size=size, device="cuda", workers=0, decoder=decoder)))["rgb"]
        for decoder in ("nvdec", "cpu")
    )
    assert torch.equal(ours, theirs) and "NVDEC" not in caplog.text


@pytest.mark.parametrize("size", [(144, 192), (75, 100)])
@pytest.mark.parametrize("kind", KINDS)
def test_frames_in_nvdecs_layout_give_the_cpus_pixels(tmp_path, kind, size):
    with (path := clip(tmp_path, kind)).open("rb") as file, av.open(str(path)) as container:
        table, frame = scan(file), next(container.decode(video=0))
    deep = kind == "ten bits"
    sample_type = np.uint16 if deep else np.uint8
    y, u, v = (np.frombuffer(p, sample_type).reshape(p.height, -1)[:, : p.width] for p in frame.planes)
    interleaved = frame.reformat(
        format="p010le" if deep else "nv12", dst_color_range=frame.color_range
    )  # For its tags.
    for plane, samples in zip(interleaved.planes, (y, np.dstack([u, v]).reshape(72, -1)), strict=True):
        np.frombuffer(plane, sample_type).reshape(plane.height, -1)[:, :192] = samples << 6 * deep
    out = np.empty((2, 3, *size), np.uint8)
    for one, place in zip((frame, nvdec.as_stored(interleaved, table)), out, strict=True):
        Renderer(table, (0, 0, 192, 144), size).draw(one, place)
    assert np.array_equal(*out)


def test_what_nvdec_does_not_take_is_named_once_and_decoded_on_the_cpu(tmp_path, dataset_of, caplog):
    kinds = {"a.mp4": {"pix_fmt": "yuv422p"}, "b.mp4": {"pix_fmt": "yuv422p"}, "c.mkv": {"codec": "ffv1"}}
    paths = [videos.write_numbered(tmp_path / name, 3, **options) for name, options in kinds.items()]
    data, decoder = dataset_of(*paths), Decoder(Pipeline(sv.Clip(3), None, (), None).framing, 0, False, nvdec=0)
    (group,) = decoder([Item.of(data, n, 0, n, n) for n in range(3)])
    assert np.array_equal(group.pixels[CROPPED], [videos.decode_all(path) for path in paths])
    assert [name for name in kinds if f"{name} (" in caplog.text] == ["a.mp4", "c.mkv"]


def test_decoders_share_the_current_context_and_may_not_use_the_cpu():
    accelerator = nvdec._accelerator(1)
    assert accelerator.options == {"current_ctx": "1"} and not accelerator.allow_software_fallback


def test_a_machine_without_nvdec_says_so(monkeypatch):
    real = ctypes.CDLL
    monkeypatch.setattr(ctypes, "CDLL", lambda name: real(f"absent-{name}"))
    with pytest.raises(sv.InputError, match=r"NVDEC.*Use decoder='cpu'"):
        nvdec.require()


def test_nvdec_needs_cuda(data):
    with pytest.raises(ValueError, match="'nvdec' with a CUDA device"):
        sv.Loader(data, sv.Clip(1), device="cpu", decoder="nvdec")
