from tests.support.kubernetes import plane, space

__all__ = ["plane", "space"]
