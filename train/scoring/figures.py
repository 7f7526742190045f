"""Writing a figure."""

from pathlib import Path
from typing import Any

from streamvid.storage import replacing


def save_figure(figure: Any, path: Path, mark: str) -> None:
    """As a PNG with `mark` in its header."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file:
        figure.savefig(file, dpi=110, format="png", metadata={"Software": mark})
