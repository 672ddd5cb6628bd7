"""Chooses the steps whose times go to the server. Each pod comes to the same choice by itself."""

import random

# For each job, so that neither a large one nor a fast one costs the server much.
STEPS_A_SECOND = 25
TIMES_A_SECOND = 16_000


def is_sampled(step: int, step_seconds: float, ranks: int) -> bool:
    """A fixed stride could fall in with a chore of the script's, so it is a draw."""
    share = step_seconds * min(STEPS_A_SECOND, TIMES_A_SECOND / ranks)
    return share >= 1 or random.Random(step).random() < share
