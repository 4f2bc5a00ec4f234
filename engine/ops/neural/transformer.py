"""The fused operators behind the fast paths of `nn.MultiheadAttention` and `nn.Transformer`."""

import math
from typing import Any

import numpy as np

from ...ir.dtypes import BOOL, Tensor
from ..dispatch import Aten, aten
from ..registry import composite, op
from .arrays import converted
from .nested import NestedTensor, nest

KEY_PADDING_MASK = 1  # the `mask_type` of a (batch, keys) mask; the others broadcast as they are

_PROJECTIONS = "Tensor qkv_weight, Tensor qkv_bias, Tensor proj_weight, Tensor proj_bias"


def _split_heads(aten: Aten, x: Any, heads: int) -> Any:
    shape = [aten.size(x, 0), aten.size(x, 1), heads, aten.size(x, 2) // heads]
    return aten.transpose(aten.reshape(x, shape), 1, 2)


def _attention_weights(
    aten: Aten, query: Any, key: Any, scale: float, mask: Any, mask_type: int | None
) -> Any:
    """Any value but zero masks a key out, and a query that is left with no key gives NaN."""
    scores = aten.matmul(aten.mul(query, scale), aten.transpose(key, 2, 3))
    if mask is not None:
        if mask_type == KEY_PADDING_MASK and mask.ndim == 2:
            mask = aten.unsqueeze(aten.unsqueeze(mask, 1), 1)
        scores = aten.masked_fill(scores, converted(aten, mask, BOOL), -math.inf)
    return aten.softmax(scores, -1)


def _attend(
    aten: Aten,
    inputs: list[Any],
    embed_dim: int,
    heads: int,
    projections: list[Any],
    mask: Any,
    mask_type: int | None,
) -> tuple[Any, Any]:
    """The attention of (query, key, value), and each head's weights."""
    qkv_weight, qkv_bias, out_weight, out_bias = projections
    parts = zip(inputs, aten.chunk(qkv_weight, 3, 0), aten.chunk(qkv_bias, 3, 0), strict=True)
    query, key, value = (_split_heads(aten, aten.linear(*part), heads) for part in parts)
    weights = _attention_weights(aten, query, key, (embed_dim // heads) ** -0.5, mask, mask_type)
    merged = aten.flatten(aten.transpose(aten.matmul(weights, value), 1, 2), 2, 3)
    return aten.linear(merged, out_weight, out_bias), weights


@composite(
    "aten::_native_multi_head_attention(Tensor query, Tensor key, Tensor value, int embed_dim, "
    f"int num_head, {_PROJECTIONS}, Tensor? mask=None, bool need_weights=True, "
    "bool average_attn_weights=True, int? mask_type=None) -> (Tensor, Tensor)"
)
def multi_head_attention(
    aten: Aten, query: Any, key: Any, value: Any, embed_dim: int, heads: int, *arguments: Any
) -> tuple[Any, Any]:
    *projections, mask, need_weights, average_weights, mask_type = arguments
    result, weights = _attend(
        aten, [query, key, value], embed_dim, heads, projections, mask, mask_type
    )
    if not need_weights:
        return result, None
    return result, aten.mean(weights, [1]) if average_weights else weights


def _decompose_encoder_layer(
    aten: Aten, x: Any, embed_dim: int, heads: int, *arguments: Any
) -> Any:
    *projections, use_gelu, norm_first, eps = arguments[:7]
    first_norm, second_norm, expansion, contraction = (arguments[i : i + 2] for i in (7, 9, 11, 13))
    mask, mask_type = arguments[15:]

    def attend(x: Any) -> Any:
        return _attend(aten, [x, x, x], embed_dim, heads, projections, mask, mask_type)[0]

    def feed_forward(x: Any) -> Any:
        hidden = aten.linear(x, *expansion)
        return aten.linear(aten.gelu(hidden) if use_gelu else aten.relu(hidden), *contraction)

    for block, norm in ((attend, first_norm), (feed_forward, second_norm)):
        if norm_first:
            x = aten.add(x, block(aten.layer_norm(x, [embed_dim], *norm, eps)))
        else:
            x = aten.layer_norm(aten.add(x, block(x)), [embed_dim], *norm, eps)
    return x


@op(
    "aten::_transformer_encoder_layer_fwd(Tensor src, int embed_dim, int num_heads, "
    f"{_PROJECTIONS}, bool use_gelu, bool norm_first, float eps, Tensor norm_weight_1, "
    "Tensor norm_bias_1, Tensor norm_weight_2, Tensor norm_bias_2, Tensor ffn_weight_1, "
    "Tensor ffn_bias_1, Tensor ffn_weight_2, Tensor ffn_bias_2, Tensor? mask=None, "
    "int? mask_type=None) -> Tensor",
    decomposition=_decompose_encoder_layer,
)
def encoder_layer(x: Tensor, *arguments: Any) -> Any:
    if not isinstance(x, NestedTensor):
        return _decompose_encoder_layer(aten, x, *arguments)
    # Zeros, because even a weight of 0 would pass on a NaN from the padding.
    padded = x.view(np.ndarray).copy()
    padded[x.is_padding] = 0
    masking = x.is_padding, KEY_PADDING_MASK
    return nest(_decompose_encoder_layer(aten, padded, *arguments[:-2], *masking), x.is_padding)
