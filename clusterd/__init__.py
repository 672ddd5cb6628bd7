"""A fault manager for distributed training."""

__version__ = "0.2.0"

__all__ = ["__version__"]
