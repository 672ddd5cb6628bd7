"""`make surface`: records additions to the public surface, and refuses all else."""

import sys

from scripts.surface.areas import ON_A_BREAK, RECORDS, surface
from scripts.surface.promises import record

verdict = record(RECORDS, surface())
if verdict.breaks:
    sys.exit("\n".join([*verdict.breaks, f"Nothing was recorded. {ON_A_BREAK}"]))
print("\n".join(f"recorded {each}" for each in verdict.additions) or "Nothing is new.")
