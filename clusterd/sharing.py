"""Interns strings that thousands of objects repeat.

`sys.intern` would leak: Python 3.12 can keep a string for good, and each job brings new ones.
"""

from collections.abc import Callable
from functools import lru_cache

shared_name: Callable[[str], str] = lru_cache(maxsize=4096)(str)
shared_report: Callable[[str], str] = lru_cache(maxsize=256)(str)  # few, as they may be long
