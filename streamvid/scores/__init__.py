"""Motion, camera and cut scores for whole datasets. `docs/scores.md` defines them."""

from streamvid.scores.jobs import each_result, share_of, video_key
from streamvid.scores.measure import Scores
from streamvid.scores.reading import Frames
from streamvid.scores.scoring import Report, Row, score

__all__ = ["Frames", "Report", "Row", "Scores", "each_result", "score", "share_of", "video_key"]
