"""Training: ranks, steps, the loop, checkpoints and a run's folder."""
