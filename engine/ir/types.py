"""TorchScript's static types. `str(type)` is IR text; `type.annotation` is source text."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from .dtypes import BY_DTYPE, DType, Tensor

if TYPE_CHECKING:
    from .function import Function

Sizes = tuple[int | None, ...]


class Type:
    @property
    def annotation(self) -> str:
        return str(self)

    @property
    def contained(self) -> tuple[Type, ...]:
        """The types that this one is built from."""
        return ()

    def with_contained(self, types: tuple[Type, ...]) -> Type:
        return self

    def is_subtype_of(self, other: Type) -> bool:
        if self == other or other is ANY:
            return True
        if isinstance(self, OptionalType | UnionType):
            return all(member.is_subtype_of(other) for member in members_of(self))
        if isinstance(other, OptionalType | UnionType):
            return any(self.is_subtype_of(member) for member in members_of(other))
        return self._refines(other)

    def _refines(self, other: Type) -> bool:
        return False

    def __repr__(self) -> str:
        return str(self)


@dataclass(frozen=True, eq=False, repr=False)
class SimpleType(Type):
    """A type with no parts. Each is one of the constants below; compare them with `is`."""

    name: str
    source_name: str = ""

    @property
    def annotation(self) -> str:
        return self.source_name or self.name

    def _refines(self, other: Type) -> bool:
        return other is NUMBER and self in (INT, FLOAT, COMPLEX)

    def __str__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return _simple_type, (self.name,)


ANY = SimpleType("Any")
NONE = SimpleType("NoneType")
BOOL = SimpleType("bool")
INT = SimpleType("int")
FLOAT = SimpleType("float")
COMPLEX = SimpleType("complex")
NUMBER = SimpleType("Scalar", "number")
STR = SimpleType("str")
DEVICE = SimpleType("Device")
GENERATOR = SimpleType("Generator")
ANY_LIST = SimpleType("list")  # these two are only tested for, by `prim::isinstance`
ANY_TUPLE = SimpleType("tuple")
SIMPLE_TYPES = {
    simple.name: simple
    for simple in (
        *(ANY, NONE, BOOL, INT, FLOAT, COMPLEX, NUMBER, STR, DEVICE, GENERATOR),
        *(ANY_LIST, ANY_TUPLE),
    )
}


def _simple_type(name: str) -> SimpleType:
    return SIMPLE_TYPES[name]


@dataclass(frozen=True, repr=False)
class TensorType(Type):
    """A tensor, with whatever is known of it. `None` means unknown, for one size too."""

    dtype: DType | None = None
    sizes: Sizes | None = None
    strides: Sizes | None = None  # in elements
    requires_grad: bool | None = None
    device: str | None = None
    typical_shape: tuple[int, ...] | None = field(default=None, compare=False)  # only a hint

    @classmethod
    def of(cls, tensor: Tensor) -> TensorType:
        strides = tuple(stride // tensor.itemsize for stride in tensor.strides)
        return cls(tensor.dtype, tensor.shape, strides, False, "cpu", tensor.shape)

    @property
    def rank(self) -> int | None:
        return None if self.sizes is None else len(self.sizes)

    @property
    def shape(self) -> tuple[int, ...] | None:
        """The sizes, if all of them are known."""
        if self.sizes is None or None in self.sizes:
            return None
        return tuple(size for size in self.sizes if size is not None)

    @property
    def annotation(self) -> str:
        return "Tensor"

    def merge(self, other: TensorType) -> TensorType:
        """What both types agree on."""
        return TensorType(
            self.dtype if self._dtype_name == other._dtype_name else None,
            _merge_sizes(self.sizes, other.sizes),
            _merge_sizes(self.strides, other.strides),
            self.requires_grad if self.requires_grad == other.requires_grad else None,
            self.device if self.device == other.device else None,
            other.typical_shape or self.typical_shape,
        )

    @property
    def _dtype_name(self) -> str:
        return "Tensor" if self.dtype is None else BY_DTYPE[self.dtype].name

    def _facts(self) -> tuple[Any, ...]:
        # The dtype goes by name because NumPy holds float64 equal to None.
        return self._dtype_name, self.sizes, self.strides, self.requires_grad, self.device

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TensorType) and self._facts() == other._facts()

    def __hash__(self) -> int:
        return hash(self._facts())

    def _refines(self, other: Type) -> bool:
        return isinstance(other, TensorType) and (other is TENSOR or self.merge(other) == other)

    def __str__(self) -> str:
        details = _size_texts(self.sizes or ())
        if self.strides:
            details.append(f"strides=[{', '.join(_size_texts(self.strides))}]")
        if self.requires_grad is not None:
            details.append(f"requires_grad={int(self.requires_grad)}")
        if self.device is not None:
            details.append(f"device={self.device}")
        if self.sizes is None:
            return self._dtype_name
        return f"{self._dtype_name}({', '.join(details)})"


TENSOR = TensorType()


def _merge_sizes(left: Sizes | None, right: Sizes | None) -> Sizes | None:
    if left is None or right is None or len(left) != len(right):
        return None
    return tuple(a if a == b else None for a, b in zip(left, right, strict=True))


def _size_texts(sizes: Sizes) -> list[str]:
    return ["*" if size is None else str(size) for size in sizes]


def _annotations(types: Iterable[Type]) -> str:
    return ", ".join(item.annotation for item in types)


@dataclass(frozen=True, repr=False)
class _Wrapper(Type):
    element: Type

    @property
    def annotation(self) -> str:
        return f"{type(self).__name__.removesuffix('Type')}[{self.element.annotation}]"

    @property
    def contained(self) -> tuple[Type, ...]:
        return (self.element,)

    def with_contained(self, types: tuple[Type, ...]) -> Type:
        return type(self)(types[0])


class ListType(_Wrapper):
    def _refines(self, other: Type) -> bool:
        return other is ANY_LIST or unshaped(self) == other

    def __str__(self) -> str:
        return f"{self.element}[]"


class OptionalType(_Wrapper):
    def __str__(self) -> str:
        return f"{self.element}?"


class FutureType(_Wrapper):
    def _refines(self, other: Type) -> bool:
        return isinstance(other, FutureType) and self.element.is_subtype_of(other.element)

    def __str__(self) -> str:
        return f"Future({self.element})"


@dataclass(frozen=True, repr=False)
class DictType(Type):
    key: Type
    value: Type

    @property
    def annotation(self) -> str:
        return f"Dict[{_annotations(self.contained)}]"

    @property
    def contained(self) -> tuple[Type, ...]:
        return self.key, self.value

    def with_contained(self, types: tuple[Type, ...]) -> Type:
        return DictType(*types)

    def _refines(self, other: Type) -> bool:
        return unshaped(self) == other

    def __str__(self) -> str:
        return f"Dict({self.key}, {self.value})"


@dataclass(frozen=True, repr=False)
class TupleType(Type):
    """A tuple; a named tuple if it has `field_names`."""

    elements: tuple[Type, ...]
    field_names: tuple[str, ...] | None = None
    name: str | None = field(default=None, compare=False)

    @property
    def annotation(self) -> str:
        return self.name or f"Tuple[{_annotations(self.elements) or '()'}]"

    @property
    def contained(self) -> tuple[Type, ...]:
        return self.elements

    def with_contained(self, types: tuple[Type, ...]) -> Type:
        return TupleType(types, self.field_names, self.name)

    def _refines(self, other: Type) -> bool:
        return other is ANY_TUPLE or (
            isinstance(other, TupleType)
            and other.field_names in (None, self.field_names)
            and len(self.elements) == len(other.elements)
            and all(a.is_subtype_of(b) for a, b in zip(self.elements, other.elements, strict=True))
        )

    def __str__(self) -> str:
        if self.field_names is None:
            return f"({', '.join(map(str, self.elements))})"
        pairs = zip(self.field_names, self.elements, strict=True)
        return f"NamedTuple({', '.join(f'{name} : {element}' for name, element in pairs)})"


@dataclass(frozen=True, eq=False, repr=False)
class UnionType(Type):
    """Two or more alternatives. Build one with `union_of`, which simplifies."""

    members: tuple[Type, ...]

    @property
    def annotation(self) -> str:
        return f"Union[{_annotations(self.members)}]"

    @property
    def contained(self) -> tuple[Type, ...]:
        return self.members

    def with_contained(self, types: tuple[Type, ...]) -> Type:
        return union_of(types)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, UnionType) and set(self.members) == set(other.members)

    def __hash__(self) -> int:
        return hash(frozenset(self.members))

    def __str__(self) -> str:
        return f"Union({', '.join(map(str, self.members))})"


@dataclass(frozen=True, repr=False)
class VarType(Type):
    """A type variable in a schema, such as the `t` of `aten::len(t[] a)`."""

    name: str

    def __str__(self) -> str:
        return self.name


@dataclass(eq=False, repr=False)
class NamedType(Type):
    """A type that a model declares. It equals only itself."""

    name: str  # qualified, such as `__torch__.torch.nn.modules.linear.Linear`

    def __str__(self) -> str:
        return self.name


@dataclass(eq=False, repr=False)
class InterfaceType(NamedType):
    methods: dict[str, Function] = field(default_factory=dict)  # only their schemas count

    def _refines(self, other: Type) -> bool:
        return isinstance(other, InterfaceType) and _implements(self.methods, other)


@dataclass(eq=False, repr=False)
class ClassType(NamedType):
    is_module: bool = False
    attributes: dict[str, Type] = field(default_factory=dict)
    methods: dict[str, Function] = field(default_factory=dict)
    constants: dict[str, Any] = field(default_factory=dict)  # `Final` values
    parameters: tuple[str, ...] = ()
    buffers: tuple[str, ...] = ()
    pre_hooks: tuple[str, ...] = ()  # the methods that run before `forward`, and after it
    hooks: tuple[str, ...] = ()

    def _refines(self, other: Type) -> bool:
        return isinstance(other, InterfaceType) and _implements(self.methods, other)


def _implements(methods: dict[str, Function], interface: InterfaceType) -> bool:
    return all(
        name in methods and methods[name].schema.can_stand_in_for(declared.schema)
        for name, declared in interface.methods.items()
    )


@dataclass(eq=False, repr=False)
class EnumType(NamedType):
    value_type: Type = INT
    members: dict[str, Any] = field(default_factory=dict)

    @property
    def annotation(self) -> str:
        return self.name

    def __str__(self) -> str:
        return f"Enum<{self.name}>"


@dataclass(frozen=True, repr=False)
class FunctionType(Type):
    """The type of the constant that `prim::CallFunction` calls. IR text leaves it unresolved."""

    function: Function | None = None

    def __str__(self) -> str:
        return "Function"


def members_of(type_: Type) -> tuple[Type, ...]:
    """The alternatives of an Optional or a Union; of any other type, itself."""
    if isinstance(type_, OptionalType):
        return (*members_of(type_.element), NONE)
    return type_.members if isinstance(type_, UnionType) else (type_,)


def union_of(types: Iterable[Type]) -> Type:
    """The simplest type whose alternatives are `types`."""
    members = tuple(dict.fromkeys(unshaped(m) for type_ in types for m in members_of(type_)))
    present = [member for member in members if member is not NONE]
    if ANY in members:
        return ANY
    if len(members) == 1:
        return members[0]
    return OptionalType(present[0]) if len(present) == 1 else UnionType(members)


def unshaped(type_: Type) -> Type:
    """The type with everything known about its tensors erased."""
    if isinstance(type_, TensorType):
        return TENSOR
    contained = type_.contained
    return type_.with_contained(tuple(map(unshaped, contained))) if contained else type_


def unify(left: Type, right: Type) -> Type | None:
    """The type of a value that is one or the other, or None if that would take a new Union."""
    if left.is_subtype_of(right):
        return right
    if right.is_subtype_of(left):
        return left
    if isinstance(left, TensorType) and isinstance(right, TensorType):
        return left.merge(right)
    if left is NONE or right is NONE:
        return union_of([left, right])
    if isinstance(left, OptionalType) or isinstance(right, OptionalType):
        inner = unify(*(t.element if isinstance(t, OptionalType) else t for t in (left, right)))
        return inner and union_of([inner, NONE])
    if isinstance(left, TupleType) and isinstance(right, TupleType):
        if len(left.elements) != len(right.elements):
            return None
        pairs = [unify(a, b) for a, b in zip(left.elements, right.elements, strict=True)]
        return TupleType(tuple(filter(None, pairs))) if all(pairs) else None
    return unshaped(left) if unshaped(left) == unshaped(right) else None


def holds_tensors(type_: Type) -> bool:
    return type_ is ANY or isinstance(type_, TensorType) or any(map(holds_tensors, type_.contained))
