"""Decompositions of the fused attention operators, among which `scaled_dot_product_attention` chooses as on a GPU."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def _attend(
    query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, dropout: float, causal: bool, scale: float | None
) -> tuple[Tensor, Tensor]:
    """The output, and the logarithm of each row's sum of exponentials."""
    if key.size(-3) != query.size(-3):
        # Grouped-query attention: several heads of the query share one of the key and the value.
        key = key.repeat_interleave(query.size(-3) // key.size(-3), -3)
        value = value.repeat_interleave(query.size(-3) // value.size(-3), -3)
    if not dropout and value.size(-1) == query.size(-1) and not (bias is not None and bias.requires_grad):
        fused = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
        return tuple(fused(query, key, value, 0.0, causal, attn_mask=bias, scale=scale))
    if causal:
        bias = _causal_bias(query, key, 0) + (0 if bias is None else bias)
    with torch.autocast("cuda", enabled=False):
        output, _ = torch.ops.aten._scaled_dot_product_attention_math(query, key, value, bias, dropout, scale=scale)
        with torch.no_grad():
            scores = query.float() @ key.float().mT * (query.size(-1) ** -0.5 if scale is None else scale)
            return output, (scores if bias is None else scores + bias).logsumexp(-1)


def _causal_bias(query: Tensor, key: Tensor, diagonal: int) -> Tensor:
    return query.new_ones(query.size(-2), key.size(-2)).tril(diagonal).log()


def _unused(query: Tensor) -> Tensor:
    """Stands for what only the fused backward operator would read."""
    return query.new_empty((), dtype=torch.int64)


def _with_lengths(query: Tensor, key: Tensor, results: tuple[Tensor, Tensor]) -> tuple[Any, ...]:
    """The results as the flash and cuDNN operators return them."""
    return *results, None, None, query.size(-2), key.size(-2), _unused(query), _unused(query), query.new_empty(0)


def _flash(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    return_debug_mask: bool = False,
    *,
    scale: float | None = None,
) -> tuple[Any, ...]:
    bias = None
    surplus = key.size(-2) - query.size(-2)
    # Only flash attention aligns its causal mask with the last query and the last key, rather than the first.
    if is_causal and surplus:
        bias = _causal_bias(query, key, surplus)
        is_causal = False
    return _with_lengths(query, key, _attend(query, key, value, bias, dropout_p, is_causal, scale))


def _efficient(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_bias: Tensor | None,
    compute_log_sumexp: bool,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
) -> tuple[Any, ...]:
    return *_attend(query, key, value, attn_bias, dropout_p, is_causal, scale), _unused(query), _unused(query)


def _cudnn(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_bias: Tensor | None,
    compute_log_sumexp: bool,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    return_debug_mask: bool = False,
    *,
    scale: float | None = None,
) -> tuple[Any, ...]:
    return _with_lengths(query, key, _attend(query, key, value, attn_bias, dropout_p, is_causal, scale))


DECOMPOSITIONS: dict[str, Callable[..., Any]] = {
    "_scaled_dot_product_flash_attention": _flash,
    "_scaled_dot_product_efficient_attention": _efficient,
    "_scaled_dot_product_cudnn_attention": _cudnn,
}
