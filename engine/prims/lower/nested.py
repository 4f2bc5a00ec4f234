"""The padded batches of `nn.TransformerEncoder`'s fast path, which must stay within a region."""

from collections.abc import Sequence
from typing import Any

from ...ir.operators import Operator
from ...ir.refusal import Refusal, require
from ...ir.sizes import require_shape
from ...ops.neural.transformer import KEY_PADDING_MASK
from ..elementwise import checked, equal, minimum, select
from ..reductions import Scan
from ..term import Term
from ..views import new_axis
from .decompositions import Call, decompose
from .operands import Nested, as_term
from .registry import lowers


@lowers("_nested_tensor_from_mask")
def nested_from_mask(x: Term, mask: Term, checks_mask: bool) -> Nested:
    require_shape(mask.shape, x.shape[:2])
    is_present = Scan(minimum, 1)(mask)
    if checks_mask:
        is_present = checked(is_present, equal(is_present, mask), "the mask has gaps")
    return Nested(x, ~is_present)


def _filled(x: Nested, value: float) -> Term:
    return select(new_axis(x.is_padding, 2), as_term(value, x.term.dtype), x.term)


def lower_nested(operator: Operator, arguments: Sequence[Any], call: Call) -> Any:
    """For an operator whose first argument is nested."""
    x, *options = arguments
    if operator.schema.name == "aten::_transformer_encoder_layer_fwd":
        masked = [_filled(x, 0.0), *options[:-2], x.is_padding, KEY_PADDING_MASK]
        return Nested(decompose(operator, masked, call), x.is_padding)
    if operator.schema.name == "aten::to_padded_tensor":
        require(options[1] is not None, "the shape of its result depends on data")
        require_shape(options[1], x.term.shape)
        return _filled(x, options[0])
    raise Refusal("it has no lowering for nested tensors")
