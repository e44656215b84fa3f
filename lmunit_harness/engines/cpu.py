"""Faster float32 layers for a CPU.

torch sends matrix products to MKL, which leaves AVX-512 unused on AMD processors. oneDNN uses it, and is then twice as
fast. Without AVX-512, MKL is the faster by a tenth.
"""

from functools import lru_cache, partial
from typing import Any

import torch
from transformers import AttentionInterface, AttentionMaskInterface

ATTENTION = "lmunit_blocks"
_QUERIES = 128  # at a time, so that their scores stay in the processor's cache


def speed_up(model: Any, is_packed: bool) -> None:
    """Changes the model in place, if it is one that would gain."""
    if (model.device.type, model.dtype) != ("cpu", torch.float32):
        return
    onednn = torch.backends.cpu.get_cpu_capability() == "AVX512" and hasattr(torch.ops.mkldnn, "_linear_pointwise")
    for module in model.modules():
        if onednn and type(module) is torch.nn.Linear:
            module.__class__ = _Linear
    if is_packed and model.config._attn_implementation == "sdpa":
        AttentionInterface.register(ATTENTION, partial(_attention, _attend_by_onednn if onednn else _attend))
        AttentionMaskInterface.register(ATTENTION, AttentionMaskInterface()["sdpa"])
        model.config._attn_implementation = ATTENTION


def _product(inputs: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")


class _Linear(torch.nn.Linear):
    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return _product(inputs, self.weight, self.bias)


def _attention(attend: Any, module: Any, query: Any, key: Any, value: Any, attention_mask: Any, **options: Any) -> Any:
    """For a pack, which alone brings a mask of numbers. The heads that share a key and value go in one product."""
    if attention_mask is None or attention_mask.dtype == torch.bool:
        return AttentionInterface()["sdpa"](module, query, key, value, attention_mask, **options)
    grouped = (query[0] * options["scaling"]).unflatten(0, (key.shape[1], -1))
    blocks = [
        attend(block, key[0].index_select(1, seen), value[0].index_select(1, seen), mask).flatten(0, 1).transpose(0, 1)
        for block, (seen, mask) in zip(grouped.split(_QUERIES, dim=2), _visible_keys(attention_mask), strict=True)
    ]
    return torch.cat(blocks)[None], None


def _attend(queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    folded, mask = queries.flatten(1, 2), mask.repeat(queries.shape[1], 1)
    output = torch.nn.functional.scaled_dot_product_attention(folded[None], keys[None], values[None], mask, scale=1)
    return output.reshape(queries.shape)


def _attend_by_onednn(queries: Any, keys: Any, values: Any, mask: torch.Tensor) -> torch.Tensor:
    groups = zip(queries, keys, values, strict=True)
    return torch.stack([_product(_product(q, k).add_(mask).softmax(-1), v.T) for q, k, v in groups])


@lru_cache(maxsize=1)  # every layer is given the same mask
def _visible_keys(mask: torch.Tensor) -> list[tuple[torch.Tensor, torch.Tensor]]:
    """For each block of queries, the keys that any of them sees and the mask for just those."""
    blocks = torch.split(mask[0, 0], _QUERIES)
    visible = [(block == 0).any(0).nonzero()[:, 0] for block in blocks]
    return [(seen, block[:, seen]) for block, seen in zip(blocks, visible, strict=True)]
