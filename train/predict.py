"""`python -m train.predict`: what a trained model makes of plain video files."""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path

from streamvid import cli
from train import options as shared


def _predict(options: argparse.Namespace) -> None:
    import streamvid as sv
    from train.engine import ranks as job
    from train.scoring.ensemble import Ensemble

    data = sv.Dataset.of_files(options.videos)
    with job.join(options.device) as ranks:
        ensemble = Ensemble([options.checkpoint], ranks)
        # For a few videos, starting workers takes longer than decoding.
        workers = 0 if options.workers is None and len(data) <= 8 else options.workers
        found = ensemble.probabilities(data, clips=options.clips, crops=options.crops, workers=workers)
    results = []
    for row, video in enumerate(options.videos):
        heads = {}
        for head, values in found.items():
            best, names = values[row].topk(min(options.top, values.shape[1])), ensemble.class_names(head)
            heads[head] = [
                {"name": names[i], "probability": p}
                for p, i in zip(best.values.tolist(), best.indices.tolist(), strict=True)
            ]
        results.append({"video": video, **heads})
        if not options.json:
            print(cli.printable(video))
            for head, guesses in heads.items():
                shown = ", ".join(f"{guess['name']} {guess['probability']:.3f}" for guess in guesses)
                print(cli.printable(f"  {head}: {shown}"))
    if options.json:
        print(json.dumps(results, indent=2))


def main(arguments: Sequence[str] | None = None) -> None:
    parser = cli.Parser.of("train.predict", "Print the likeliest classes of video files.")
    parser.add_argument(
        "checkpoint", type=Path, metavar="CHECKPOINT", help="best.pt, last.pt, or a run's folder for its best.pt"
    )
    parser.add_argument("videos", nargs="+", metavar="VIDEO", help="each is taken whole, as one action")
    parser.add_argument("--top", type=cli.positive, default=5, metavar="N", help="classes to print")
    parser.add_argument("--json", action="store_true", help="print the results as JSON")
    shared.add_views(parser)
    shared.add_machine(parser)
    options = parser.parse_args(arguments)
    cli.run(lambda: _predict(options))


if __name__ == "__main__":
    main()
