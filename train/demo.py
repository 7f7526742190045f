"""`python -m train.demo`: generate videos, pack them, train, test and draw, through the real commands."""

import json
import shlex
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from streamvid import StreamvidError, cli


def _run(module: str, *arguments: object, capture: bool = False) -> str:
    command = ["-m", module, *map(str, arguments)]
    print(f"\n$ python {shlex.join(command)}", flush=True)
    result = subprocess.run([sys.executable, *command], stdout=subprocess.PIPE if capture else None, text=True)
    if result.returncode:
        raise StreamvidError(f"The demo stopped, because {module} failed.")
    return result.stdout


def _learn(videos: Path, out: Path, *, epochs: int, chance: float, pack: Sequence[object] = ()) -> str:
    shards, run = out / "shards", out / "run"
    _run("shards_tool", "pack", videos, "--out", shards, "--shards", 4, "--overwrite", *pack)
    _run(
        "train.run",
        "--stream",
        shards,
        "--preset",
        "small",
        "--epochs",
        epochs,
        "--batch-size",
        8,
        "--out",
        run,
        "--overwrite",
    )
    report = json.loads(
        _run("train.evaluate", run / "best.pt", "--stream", shards, "--clips", 1, "--crops", 1, "--json", capture=True)
    )
    _run("shards_tool", "preview", shards, "--out", out / "preview.png")
    result = f"{report['top1']:.0%} right on {report['videos']} test videos, where chance is {chance:.0%}."
    if report["top1"] < 2 * chance:
        raise StreamvidError(f"The model did not learn: {result}")
    return f"{result} See {out / 'preview.png'}."


def _demo(out: Path) -> None:
    from train import synthetic

    print(f"Generating videos in {out}.")
    videos, kitchen = out / "tcdc" / "videos", out / "chunks" / "videos"
    synthetic.write_action_clips(videos)
    tcdc = _learn(videos, out / "tcdc", epochs=15, chance=1 / len(synthetic.MOTIONS))
    synthetic.write_kitchen(kitchen, {"train": 96, "validation": 8, "test": 32})
    pack = [
        "--resize",
        80,
        "--annotations",
        *(kitchen / f"EPIC_100_{split}.csv" for split in ("train", "validation", "test")),
    ]
    chunks = _learn(
        kitchen, out / "chunks", epochs=12, chance=1 / len(synthetic.MOTIONS) / len(synthetic.RIMS), pack=pack
    )
    print(f"\nTCDC two-stream: {tcdc}\nEgo-motion chunks: {chunks}")


def main(arguments: Sequence[str] | None = None) -> None:
    parser = cli.Parser.of("train.demo", "Generate videos, pack them, train, test and draw.")
    parser.add_argument("--out", type=Path, default=Path("demo"), metavar="DIR", help="where to write everything")
    options = parser.parse_args(arguments)
    cli.run(lambda: _demo(options.out))


if __name__ == "__main__":
    main()
