"""`python -m train.run`: the command line of training."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from streamvid import cli
from train import options as shared


def _parser() -> cli.Parser:
    parser = cli.Parser.of("train.run", "Train a model on shards. Also runs under torchrun.")
    shared.add_stream(parser)
    parser.add_argument(
        "--recipe",
        metavar="NAME",
        help="finetune, tcdc, chunks, or one that you register (default: the paper that the labels call for)",
    )
    parser.add_argument(
        "--preset",
        metavar="NAME",
        help="small for a CPU; for a GPU, paper or finetune's full (default: paper; for finetune, small)",
    )
    parser.add_argument("--out", type=Path, metavar="DIR", help="the run's folder (default: runs/RECIPE-PRESET)")
    start = parser.add_mutually_exclusive_group()
    start.add_argument(
        "--resume",
        nargs="?",
        const=True,
        type=Path,
        metavar="LAST_PT",
        help="go on from a run's last.pt (default: start a new run)",
    )
    start.add_argument("--overwrite", action="store_true", help="replace the run that is in DIR")
    parser.add_argument(
        "--init",
        type=Path,
        metavar="CHECKPOINT",
        help="fine-tune from these weights and this recipe, unless resuming (default: random weights)",
    )
    shared.add_weights(parser)
    parser.add_argument("--with-val", action="store_true", help="train on the split val too, and so without validation")
    parser.add_argument("--balance", action="store_true", help="draw each class equally often")
    parser.add_argument(
        "--max-steps", type=cli.positive, metavar="N", help="stop after this many steps in all (default: no limit)"
    )
    parser.add_argument(
        "--save-every",
        type=cli.positive,
        metavar="N",
        help="also save every N steps (default: each epoch and every 10 minutes)",
    )
    parser.add_argument(
        "--fold", type=cli.positive, metavar="N", help="which of the dataset's official splits (default: 1)"
    )
    parser.add_argument(
        "--on-error", choices=("raise", "replace"), default="raise", help="what a bad training video does"
    )
    parser.add_argument("--compile", action="store_true", help="run the model through torch.compile")
    shared.add_machine(parser)

    # These share their names with the recipe's fields.
    recipe = parser.add_argument_group("changes to the preset")
    recipe.add_argument(
        "--epochs", type=cli.positive, metavar="N", help="passes over the training videos (default: the preset's)"
    )
    recipe.add_argument("--batch-size", type=cli.positive, metavar="N", help="over all ranks (default: the preset's)")
    recipe.add_argument("--lr", type=cli.number(float, 0), help="the first learning rate (default: the preset's)")
    recipe.add_argument(
        "--seed",
        type=cli.number(int, 0, 2**32 - 1),
        metavar="N",
        help="for the weights, order and augmentation (default: 0)",
    )
    recipe.add_argument(
        "--frames",
        type=cli.number(int, 1, 256),
        metavar="N",
        help="finetune, tcdc: the clip's length (default: the preset's)",
    )
    recipe.add_argument(
        "--streams",
        choices=("rgb", "flow", "rgb+flow", "rank+flow", "two-stream"),
        help="the inputs of tcdc (default: two-stream) or finetune (rgb, or the default: rgb+flow)",
    )
    recipe.add_argument(
        "--backbone",
        metavar="NAME",
        help="finetune: a timm model, hf-hub:OWNER/NAME or a folder; tcdc: tcdc, c3d, resnet50, resnet101 or slowfast "
        "(default: the preset's)",
    )
    recipe.add_argument(
        "--size",
        type=cli.number(int, 16, 2048),
        metavar="N",
        help="the pixels that frames are scaled to (default: the preset's; for finetune, what suits the backbone)",
    )
    recipe.add_argument(
        "--theta", type=cli.number(float, 0, 1), help="tcdc: the weight of the central difference (default: 0.7)"
    )
    recipe.add_argument(
        "--operator",
        choices=("paper", "entry"),
        help="tcdc: Eq. 1 throughout, or the challenge entry's form (default: the preset's)",
    )
    recipe.add_argument(
        "--rank-method",
        choices=("ranksvm", "svr", "approximate"),
        help="tcdc: the rank pooling (default: the preset's)",
    )
    recipe.add_argument(
        "--baseline", action="store_const", const=True, help="chunks: the paper's baseline, 24 uncompensated frames"
    )
    recipe.add_argument(
        "--bursts",
        type=cli.number(int, 0, 256),
        metavar="N",
        help="chunks: bursts to decode; 0 for every frame (default: 8)",
    )
    recipe.add_argument(
        "--features",
        metavar="NAME",
        help="chunks: blobs, d2net, sift, orb, or a file of D2-Net weights (default: blobs)",
    )
    parser.set_defaults(recipe_options=[action.dest for action in recipe._group_actions])
    return parser


def _train(options: argparse.Namespace) -> None:
    from train.engine.launch import launch

    launch(options)


def main(arguments: Sequence[str] | None = None) -> None:
    options = _parser().parse_args(arguments)
    cli.run(lambda: _train(options))


if __name__ == "__main__":
    main()
