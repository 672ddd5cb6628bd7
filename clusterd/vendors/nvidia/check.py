"""Reads the output of `dcgmi diag -j`, of DCGM 3 and 4."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

_ROOT_KEY = re.compile(r'"DCGM (?:GPU )?Diagnostic"')
_COMMAND = re.compile(r"\bdcgmi diag\b.* (?:-j|--json)\b")
_CUT_SHORT = "the diagnostic's output is cut short"


def failure(command: Sequence[str], output: str) -> str:
    """Returns why the run has not passed. That is nothing for the output of another program."""
    if not _ROOT_KEY.search(output):
        if not _COMMAND.search(" ".join(command)):
            return ""
        text = output.strip()
        return (
            _CUT_SHORT if text[:1] in ("", "{") else f"the diagnostic gave no result: {text[-300:]}"
        )
    try:
        return next(filter(None, map(_judge, _documents(output))), "")
    except (ValueError, RecursionError):
        return _CUT_SHORT


def _documents(output: str) -> Iterator[Any]:
    """Warnings may stand around a document, and a script may print several."""
    end = 0
    while key := _ROOT_KEY.search(output, end):
        before = "\n" + output[end : key.start()]
        start = before.rfind("\n{") if "\n{" in before else before.rindex("{") - 1
        document, end = json.JSONDecoder().raw_decode(output, end + start)
        yield document


def _objects(value: Any) -> Iterator[dict[str, Any]]:
    """The depth differs with `--iterations`, and lists may have gaps."""
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    for item in value if isinstance(value, list) else ():
        yield from _objects(item)


def _judge(document: Any) -> str:
    objects = list(_objects(document))
    if errors := [found["runtime_error"] for found in objects if "runtime_error" in found]:
        return f"the diagnostic could not run: {errors[0]}"
    failed: dict[str, list[dict[str, Any]]] = defaultdict(list)
    has_run = False
    for test in (test for found in objects for test in _tests(found)):
        for result in _objects([test.get("results"), test.get("test_summary")]):
            status = str(result.get("status")).lower()
            has_run |= status in ("pass", "warn")
            if status == "fail":
                failed[str(test.get("name"))].append(result)
    if failed:
        tests = "; ".join(f"{name} failed{_where(results)}" for name, results in failed.items())
        return f"the diagnostic's test {tests}{_first_warning(list(failed.values()))}"
    if any(found.get("Overall Result") == "Fail" for found in objects):
        return "an iteration of the diagnostic failed"
    return "" if has_run else "the diagnostic skipped every test"


def _tests(category: dict[str, Any]) -> list[dict[str, Any]]:
    tests = category.get("tests")
    return [test for test in tests if isinstance(test, dict)] if isinstance(tests, list) else []


def _where(results: list[dict[str, Any]]) -> str:
    names = dict.fromkeys(
        f"{result.get('entity_group', 'GPU')} {result[key]}"
        for result in results
        for key in ("entity_id", "gpu_id", "gpu_ids")
        if key in result
    )
    return f" on {', '.join(names)}" if names else ""


def _first_warning(results: Any) -> str:
    # DCGM 3 has the text of a deployment test's warning under the plural.
    texts = (found.get(key) for found in _objects(results) for key in ("warning", "warnings"))
    return next((f": {text}" for text in texts if isinstance(text, str)), "")
