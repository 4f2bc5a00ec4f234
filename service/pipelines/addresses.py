"""How an operator names a method: `MODULE[:VERSION][/METHOD]`."""

import re
from typing import NamedTuple

from ..errors import InvalidRequestError

USAGE = "MODULE[:VERSION][/METHOD]"

_ADDRESS = re.compile(r"([^:/]+)(?::([0-9]{1,18}))?(?:/(.*))?")


class Address(NamedTuple):
    module: str
    version: int | None
    method: str

    @classmethod
    def parse(cls, text: str) -> "Address":
        if not (match := _ADDRESS.fullmatch(text)):
            raise InvalidRequestError(f"a method is named as {USAGE}, not as {text!r}")
        return cls(match[1], int(match[2]) if match[2] else None, match[3] or "forward")
