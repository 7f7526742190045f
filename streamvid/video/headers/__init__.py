"""Frame tables from headers alone, for the streams in which nothing else can add, lose or move a frame.

In H.264, HEVC and MPEG-4, FFmpeg covers up damage inside a picture and still gives its frame. Its decoders of VP8, VP9
and AV1 drop the frame, so their headers prove nothing.
"""

from streamvid.video.headers.proof import table_from_headers

__all__ = ["table_from_headers"]
