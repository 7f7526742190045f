"""Runs the manual's examples of frameworks on each rank, unbroken and from each checkpoint, and notes their batches."""

import json
import math
import os
import re
import sys
import zlib
from pathlib import Path

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint

import streamvid as sv
from streamvid.loading import loader as loader_module

PAGE = Path(__file__).parents[2] / "docs/frameworks.md"
seen, hand_out = [], sv.Loader._hand_out


def noting(loader, *arguments):
    batch = hand_out(loader, *arguments)
    if loader.dataset.split == "train":
        seen.append([batch.indices[batch.valid].tolist(), zlib.crc32(next(iter(batch.outputs.values())).numpy())])
    return batch


def batches_of(run, *arguments, **options):
    if torch.distributed.is_initialized():
        torch.distributed.barrier()
    seen.clear()
    run(*arguments, **options)
    return list(seen)


def with_accelerate(example):
    counted = []
    whole = batches_of(lambda: counted.append(example["train"](save_every=1)[1]))
    return whole, [[n + 1, batches_of(example["train"], f"steps/{n + 1}")] for n in range(len(whole))], counted[0]


def with_trainer(example):
    common = {"num_train_epochs": 2, "per_device_train_batch_size": 4, "use_cpu": True, "disable_tqdm": True}
    first = example["make_trainer"](save_steps=1, **common)
    whole = batches_of(first.train)
    later = [(n, example["make_trainer"](save_strategy="no", **common)) for n in range(1, len(whole))]
    resumed = [[n, batches_of(trainer.train, f"out/checkpoint-{n}")] for n, trainer in later]
    first.args.per_device_eval_batch_size = 1  # So that one rank's last batch is only a repeat.
    found, alone = first.evaluate(), first.loader(first.eval_dataset, 1, shuffle=False)
    with torch.no_grad():
        losses = [first.model.eval()(**batch).loss if batch.valid.all() else torch.tensor(0.0) for batch in alone]
    torch.distributed.all_reduce(total := sum(losses))
    torch.testing.assert_close(found["eval_loss"], total.item() / found["eval_videos"], atol=1e-5, rtol=0)
    first.compute_metrics = None
    assert math.isfinite(first.evaluate()["eval_loss"])
    return whole, resumed, found["eval_videos"]


def with_lightning(example):
    def trainer(*callbacks):
        quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
        options = {"accelerator": "cpu", "devices": 2, "max_epochs": 3, "num_sanity_val_steps": 0, **quiet}
        return lightning.Trainer(
            use_distributed_sampler=False, callbacks=list(callbacks), enable_checkpointing=bool(callbacks), **options
        )

    saving = {"steps": {"every_n_train_steps": 1}, "ends": {"every_n_epochs": 1}}
    first = trainer(*(ModelCheckpoint(f"fit/{kind}", "{step}", save_top_k=-1, **when) for kind, when in saving.items()))
    whole = batches_of(first.fit, module := example["MeanFlow"]())
    saved = sorted((int(path.stem[5:]), path) for path in Path("fit").glob("*/*.ckpt"))
    saved = [(n, path) for n, path in saved if n < len(whole)]
    resumed = [[n, batches_of(trainer().fit, example["MeanFlow"](), ckpt_path=path)] for n, path in saved]
    for batch in module.val_dataloader():
        module.accuracy.update(batch.labels["class"], batch["labels"])
    torch.distributed.all_reduce(counted := (module.accuracy.tp + module.accuracy.fn).sum())
    return whole, resumed, counted.item()


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    sv.Loader._hand_out = noting
    loader_module.default_workers = lambda: 0
    examples = [{"__name__": "example"} for _ in range(3)]
    for code, names in zip(re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL), examples, strict=True):
        exec(code, names)
    # Accelerate comes first, so that its loader is built before there is a process group.
    results = {"accelerate": with_accelerate(examples[1]), "trainer": with_trainer(examples[2])}
    results["lightning"] = with_lightning(examples[0])
    Path(f"rank-{os.environ['RANK']}.json").write_text(json.dumps(results))
