"""Lets a PyTorch script keep its state through a fault. See docs/pytorch.md."""

from clusterd.client.training.batches import Batches
from clusterd.client.training.loop import Step, Training

__all__ = ["Batches", "Step", "Training"]
