"""Float32 products on a CPU through oneDNN. torch sends them to MKL, which on AMD processors runs at half the speed."""

from functools import lru_cache
from typing import Any

import torch
from transformers import AttentionInterface, AttentionMaskInterface

ATTENTION = "lmunit_onednn"
_QUERIES = 128  # at a time, so that their scores stay in the processor's cache


def use_onednn(model: Any, for_attention: bool) -> None:
    """Changes the model in place, if it is one that would gain."""
    if (model.device.type, model.dtype) != ("cpu", torch.float32) or not hasattr(torch.ops.mkldnn, "_linear_pointwise"):
        return
    for module in model.modules():
        if type(module) is torch.nn.Linear:
            module.__class__ = _Linear
    if for_attention and model.config._attn_implementation == "sdpa":
        AttentionInterface.register(ATTENTION, _attention)
        AttentionMaskInterface.register(ATTENTION, AttentionMaskInterface()["sdpa"])
        model.config._attn_implementation = ATTENTION


def _product(inputs: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")


class _Linear(torch.nn.Linear):
    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return _product(inputs, self.weight, self.bias)


def _attention(module: Any, query: Any, key: Any, value: Any, attention_mask: Any, **options: Any) -> Any:
    """For a pack, which alone brings a mask of numbers. The heads that share a key and value go in one product."""
    if attention_mask is None or attention_mask.dtype == torch.bool:
        return AttentionInterface()["sdpa"](module, query, key, value, attention_mask, **options)
    blocks = []
    scaled = (query[0] * options["scaling"]).split(_QUERIES, dim=1)
    for block, (seen, mask) in zip(scaled, _visible_keys(attention_mask), strict=True):
        groups = block.chunk(key.shape[1]), key[0].index_select(1, seen), value[0].index_select(1, seen)
        heads = [
            _product(_product(queries, keys).add_(mask).softmax(-1), values.T).transpose(0, 1)
            for queries, keys, values in zip(*groups, strict=True)
        ]
        blocks.append(torch.cat(heads, dim=1))
    return torch.cat(blocks)[None], None


@lru_cache(maxsize=1)  # every layer is given the same mask
def _visible_keys(mask: torch.Tensor) -> list[tuple[torch.Tensor, torch.Tensor]]:
    """For each block of queries, the keys that any of them sees and the mask for just those."""
    blocks = torch.split(mask[0, 0], _QUERIES)
    visible = [(block == 0).any(0).nonzero()[:, 0] for block in blocks]
    return [(seen, block[:, seen]) for block, seen in zip(blocks, visible, strict=True)]
