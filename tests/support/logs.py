"""Diagnoses logs that are given as text."""

import io
from functools import cache

from clusterd.diagnosis.rules import load_rules
from clusterd.diagnosis.scan import scan
from clusterd.diagnosis.verdict import judge

_built_in_rules = cache(load_rules)


def diagnose(logs, rules=None):
    """`logs` is one log, or a dictionary of them by file name."""
    rules = rules or _built_in_rules()
    named = logs if isinstance(logs, dict) else {"job.log": logs}
    data = {name: log if isinstance(log, bytes) else log.encode() for name, log in named.items()}
    return judge([scan(io.BytesIO(log), name, rules) for name, log in data.items()], rules)


def traceback(error, prefix="", function="step"):
    frame = f'  File "/job/train.py", line 40, in {function}'
    lines = ("Traceback (most recent call last):", frame, "    work()", error)
    return "".join(f"{prefix}{line}\n" for line in lines)


def steps(count, prefix=""):
    return "".join(f"{prefix}step {n} | loss: 2.{n}\n" for n in range(count))
