"""`train.run`, noting each step's samples in the folder $SPY, and sending SIGTERM to all ranks at step $SPY_STOP."""

import json
import os
import signal
from pathlib import Path

from train import run
from train.engine.stepper import Stepper

real_step = Stepper.step


def step(self, batch, number, rate):
    with Path(os.environ["SPY"], f"{os.environ['RANK']}.jsonl").open("a") as file:
        print(json.dumps([number, batch.indices[batch.valid].tolist()]), file=file)
    if os.environ["RANK"] == "0" and str(number) == os.environ["SPY_STOP"]:
        os.killpg(0, signal.SIGTERM)  # As torchrun does when it is told to stop: the rank and its workers.
    return real_step(self, batch, number, rate)


if __name__ == "__main__":
    Stepper.step = step
    run.main()
