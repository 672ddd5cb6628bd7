"""Rule 41: labels and annotations whose names are misspelt."""

import difflib
import re
from itertools import islice

from clusterd.lint.findings import Complaints, Rules, shown, warning
from clusterd.lint.subject import Job
from clusterd.workloads.policy import LEAST_PODS, POLICY_ANNOTATIONS, POLICY_LABELS, PROTECT

_KNOWN = (*POLICY_LABELS, *POLICY_ANNOTATIONS, "ring-controller.atlas", LEAST_PODS)
_MOST_KEYS = 1000
_LIKENESS = 0.86  # one wrong letter in `sp-block` falls short: `tp-block` is a key too


def _parts(key: str) -> tuple[str, str]:
    """Splits a key into its prefix and its name, ignoring letter case and punctuation."""
    prefix, _, name = re.sub(r"[^a-z0-9/]", "", key[:320].lower()).rpartition("/")
    return prefix, name.replace("ing", "e")  # `schedule` for `scheduling` is the likeliest slip


_BY_NAME = {_parts(key)[1]: key for key in _KNOWN if key != PROTECT}


def _meant(key: str) -> str | None:
    prefix, name = _parts(key)
    if difflib.get_close_matches(prefix + name, ["".join(_parts(PROTECT))], cutoff=_LIKENESS):
        return PROTECT
    for close in difflib.get_close_matches(name, _BY_NAME, n=1, cutoff=_LIKENESS):
        # A key with another project's prefix is not a misspelling.
        if not prefix or difflib.get_close_matches(prefix, ["huaweicom"], cutoff=0.8):
            return _BY_NAME[close]
    return None


def _misspelt_keys(job: Job) -> Complaints:
    """No label or annotation is a near miss for a setting's name."""
    sections = (one[name].entries for one in job.metadatas for name in ("labels", "annotations"))
    written = ((key, section) for section in sections for key in section if key not in _KNOWN)
    for key, section in islice(written, _MOST_KEYS):
        if (meant := _meant(key)) and meant not in section:
            yield warning(section[key], f"Nothing reads {shown(key)}", f"Spell it {meant}")


RULES: Rules = {41: _misspelt_keys}
