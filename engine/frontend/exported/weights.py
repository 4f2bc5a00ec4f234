"""Reads parameters, buffers and constants into a tree of module objects."""

import math

import numpy as np

from ...errors import ArchiveError
from ...ir.dtypes import Tensor
from ...ir.objects import ScriptObject
from ...ir.types import TENSOR, ClassType
from ...limits import check_limit
from ..archive.container import Container
from ..archive.tensors import Storages, rebuild_tensor
from . import document
from .document import damaged


def read_weights(container: Container, program_name: str) -> ScriptObject:
    root = _new_module("ExportedProgram")
    zeros = 0
    for kind in ("weights", "constants"):
        folder = f"data/{kind}"
        if f"{folder}/{program_name}.pt" in container:
            raise ArchiveError(
                f"the program's {kind} are pickled, as older versions of torch saved them. "
                "Load it with torch 2.13 and save it again"
            )
        entry = f"{folder}/{program_name}_{kind}_config.json"
        payloads = document.decode(container.read(entry, "source_bytes"), document.Payloads, entry)
        storages = Storages(container, folder)
        for name, payload in payloads.config.items():
            tensor = _read_tensor(name, payload, storages)
            zeros += tensor.nbytes if tensor.flags.owndata else 0
            check_limit("unpacked_bytes", zeros)
            owner, last = _attach(root, name, tensor), name.rpartition(".")[2]
            if payload.is_param:
                owner.parameters += (last,)
            elif kind == "weights":
                owner.buffers += (last,)
    return root


def _read_tensor(name: str, payload: document.Payload, storages: Storages) -> Tensor:
    meta = payload.tensor_meta
    if payload.use_pickle or meta is None:
        raise ArchiveError(
            f"{name!r} is pickled, as a tensor subclass or a custom object is, and pickles are "
            "never run. Export the model with plain tensors"
        )
    if meta.layout != document.STRIDED:
        raise ArchiveError(f"{name!r} is a sparse tensor, which is not supported")
    dtype = document.dtype_of(meta.dtype)
    sizes, strides = ([size.as_int for size in each] for each in (meta.sizes, meta.strides))
    try:
        storage = storages.load(payload.path_name, dtype)
        if storage.elements.size:
            return rebuild_tensor(storage, meta.storage_offset.as_int, sizes, strides)
        shape = [size or 0 for size in sizes]  # torch takes an empty payload for zeros
        check_limit("allocation_bytes", math.prod(shape) * dtype.itemsize)
        return np.zeros(shape, dtype)
    except (ValueError, OverflowError) as error:
        raise damaged(f"the tensor {name!r} cannot be read: {error}") from error


def _new_module(name: str) -> ScriptObject:
    return ScriptObject(ClassType(f"__torch__.{name}", is_module=True))


def _attach(owner: ScriptObject, path: str, tensor: Tensor) -> ClassType:
    *parents, last = path.split(".")
    check_limit("source_nesting", len(parents))
    for name in parents:
        if name not in owner.attributes:
            child = owner.attributes[name] = _new_module("Submodule")
            owner.type.attributes[name] = child.type
        owner = owner.attributes[name]
        if not isinstance(owner, ScriptObject):
            raise damaged(f"{path!r} lies inside a tensor")
    owner.attributes[last], owner.type.attributes[last] = tensor, TENSOR
    return owner.type
