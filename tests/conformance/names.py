"""The $variables that keep one scenario apart from the others in a shared cluster."""

import json
import re
from typing import Any

from tests.support.kubernetes_objects import now_ms


class Names:
    """$ns is the namespace and starts every node's name; $net starts every node's address."""

    def __init__(self, index: int) -> None:
        self.namespace = f"case-{index:03}"
        self.network = f"10.{100 + index // 100}.{100 + index % 100}"
        self.values = {"ns": self.namespace, "net": self.network}

    def fill(self, template: Any) -> Any:
        text = json.dumps(template).replace('"$now"', str(now_ms()))
        return json.loads(re.sub(r"\$([a-z]+)", lambda found: self.values[found[1]], text))

    def mask(self, value: Any) -> Any:
        text = json.dumps(value)
        for name, actual in self.values.items():
            text = text.replace(actual, f"${name}")
        return json.loads(text)

    def owns(self, value: Any) -> bool:
        text = json.dumps(value)
        return any(actual in text for actual in self.values.values())
