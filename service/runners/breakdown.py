"""How much of a call is spent outside compiled groups, and on what."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from ...engine.runtime.timing import ProfileEntry


def outside_groups(entries: Sequence[ProfileEntry]) -> dict[str, Any]:
    """As JSON. Shares are of the time in operators and groups, and the largest comes first."""
    total = sum(entry.seconds for entry in entries)
    shares: Any = Counter()
    for entry in entries:
        if entry.unfused is not None:
            shares[entry.name, entry.unfused] += entry.seconds / total
    operators = [
        {"name": name, "reason": reason, "share": share}
        for (name, reason), share in shares.most_common()
    ]
    return {"share": min(shares.total(), 1.0), "operators": operators}
