"""Builds archives by hand, to hold what today's torch would never write."""

import io
import struct
import zipfile

import numpy as np


def zipped(entries, root="model/", compression=zipfile.ZIP_STORED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", compression) as archive:
        for name, content in entries.items():
            archive.writestr(root + name, content)
    return buffer.getvalue()


def entries_of(archive):
    with zipfile.ZipFile(io.BytesIO(archive)) as opened:
        return {name.partition("/")[2]: opened.read(name) for name in opened.namelist()}


def text(string):
    return b"X" + struct.pack("<I", len(string.encode())) + string.encode()


def integer(number):
    return b"\x8a\x08" + struct.pack("<q", number)


def integers(numbers):
    return b"(" + b"".join(map(integer, numbers)) + b"t"


def tensor(offset, sizes, strides, kind="Float", device="cpu", key="0"):
    storage = b"(" + text("storage") + f"ctorch\n{kind}Storage\n".encode() + text(key)
    storage += text(device) + integer(6) + b"tQ"
    view = integer(offset) + integers(sizes) + integers(strides)
    return b"ctorch._utils\n_rebuild_tensor_v2\n(" + storage + view + b"\x89NtR"


def archive(members, attributes=None, version=3, **entries):
    """A module `M` with the given class body, and its attributes as pickle fragments."""
    state = b"".join(text(name) + value for name, value in (attributes or {}).items())
    body = "".join(f"  {line}\n" for line in members.strip("\n").split("\n"))
    return zipped(
        {
            "data.pkl": b"\x80\x02c__torch__\nM\n)\x81}(" + state + b"ub.",
            "data/0": np.arange(6, dtype="<f4").tobytes(),
            "code/__torch__.py": f"class M(Module):\n{body}",
            "constants.pkl": b"\x80\x02).",
            "version": f"{version}\n",
            **entries,
        }
    )


def holding(declared, value, **entries):
    """A module whose `forward` returns its one attribute."""
    members = f"held : {declared}\ndef forward(self) -> {declared}:\n  return self.held"
    return archive(members, {"held": value}, **entries)
