"""`make surface`: records additions to the public surface, and breaks only if asked to."""

import sys

from scripts.surface.areas import ON_A_BREAK, RECORDS, surface
from scripts.surface.promises import record

breaking = sys.argv[1:] == ["--breaking"]
verdict = record(RECORDS, surface(), breaking=breaking)
if verdict.breaks and not breaking:
    sys.exit("\n".join([*verdict.breaks, f"Nothing was recorded. {ON_A_BREAK}"]))
print("\n".join(f"recorded {each}" for each in verdict.additions) or "Nothing is new.")
