"""The embedded engine: the judge in this process, on CPU, CUDA or MPS. It needs only torch and transformers."""

import gc
import inspect
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from transformers import DynamicCache, GenerationConfig

from lmunit_harness.engines import Tokens, cpu
from lmunit_harness.engines.packing import Pack, packs
from lmunit_harness.errors import LMUnitError

# Architectures whose output depends only on the mask and positions that we pass, and whose head is one plain product.
PACKABLE = frozenset({"llama", "mistral", "olmo2", "qwen2", "qwen3"})
# Large enough for efficient matrix products; attention under a dense mask grows with the square.
_PACK_TOKENS = {"cpu": 1024, "mps": 1024, "cuda": 2048}


class TransformersEngine:
    def __init__(self, model: Any, max_model_len: int | None = None, pack_tokens: int | None = None) -> None:
        self._model = model.eval()
        self._pack_tokens = pack_tokens or _PACK_TOKENS[model.device.type]
        config = model.config.get_text_config()
        trained_length = getattr(config, "max_position_embeddings", None)
        if max_model_len and trained_length and max_model_len > trained_length:
            raise LMUnitError(f"max_model_len={max_model_len} is more than the judge's {trained_length} positions.")
        self.max_model_len: int = max_model_len or trained_length or 2048
        self.packs_prompts = _can_pack(model.config, self.max_model_len)
        parameters = inspect.signature(model.base_model.forward).parameters
        self._cache_argument = "cache" if "cache" in parameters else "past_key_values"  # by transformers release
        cpu.speed_up(model, self.packs_prompts)
        # Nothing but the stop tokens is kept, since a checkpoint may ask for sampling or a repetition penalty.
        stop = model.generation_config.eos_token_id
        model.generation_config = GenerationConfig(eos_token_id=stop, pad_token_id=0, do_sample=False)

    def label_logprobs(self, prompts: Iterable[Tokens], label_ids: Tokens) -> Iterator[dict[int, list[float]]]:
        if not self.packs_prompts:
            for number, prompt in enumerate(prompts):
                yield {number: self._read_alone(prompt, label_ids)}
            return
        cache = DynamicCache()
        for pack in packs(prompts, self._pack_tokens):
            yield dict(zip(pack.ends, self._read_pack(pack, cache, label_ids), strict=True))

    def decode(self, prompts: Sequence[Tokens], max_tokens: int) -> list[Tokens]:
        replies = []
        for prompt in prompts:
            with _inference():
                ids = self._tensor([prompt])
                output = self._model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=max_tokens)
            replies.append(output[0, len(prompt) :].tolist())
        return replies

    def close(self) -> None:
        self._model = None
        gc.collect()
        torch.cuda.empty_cache()

    def _read_alone(self, prompt: Tokens, label_ids: Tokens) -> list[float]:
        with _inference():
            logits = self._model(input_ids=self._tensor([prompt]), logits_to_keep=1, use_cache=False).logits
            return logits[0, -1].float().log_softmax(-1)[label_ids].tolist()

    def _read_pack(self, pack: Pack, cache: Any, label_ids: Tokens) -> list[list[float]]:
        with _inference():
            inherited = self._tensor(pack.inherited)
            for layer in cache.layers:
                slots = inherited.to(layer.keys.device)
                layer.keys, layer.values = layer.keys.index_select(2, slots), layer.values.index_select(2, slots)
            hidden = self._model.base_model(
                input_ids=self._tensor([pack.tokens]),
                position_ids=self._tensor([pack.positions]),
                attention_mask=self._mask(pack),
                use_cache=True,
                **{self._cache_argument: cache},
            ).last_hidden_state[0, list(pack.ends.values())]
            if not pack.ends:
                return []
            head = self._model.get_output_embeddings()
            hidden = hidden.to(head.weight.device)
            logits = head(hidden).float()
            # Half-precision logits are too coarse to tell close scores apart, so the labels' are redone in float32.
            logits[:, label_ids] = hidden.float() @ head.weight[label_ids].float().T
            return logits.log_softmax(-1)[:, label_ids].tolist()

    def _mask(self, pack: Pack) -> torch.Tensor:
        keys = torch.arange(len(pack.hidden_from), device=self._model.device)
        queries = keys[len(pack.inherited) :, None]
        unseen = (keys > queries) | (queries >= self._tensor(pack.hidden_from))
        dtype = self._model.dtype
        return torch.zeros_like(unseen, dtype=dtype).masked_fill_(unseen, torch.finfo(dtype).min)[None, None]

    def _tensor(self, values: Sequence[Any]) -> torch.Tensor:
        return torch.tensor(values, dtype=torch.long, device=self._model.device)


@contextmanager
def _inference() -> Iterator[None]:
    try:
        with torch.inference_mode():
            yield
    except RuntimeError as error:
        if "out of memory" not in str(error):  # only CUDA has an exception class for it
            raise
        raise LMUnitError("The judge ran out of GPU memory. Give it more `devices`, or set `max_model_len`.") from None


def _can_pack(config: Any, max_model_len: int) -> bool:
    rope = getattr(config, "rope_parameters", None) or getattr(config, "rope_scaling", None) or {}
    window = getattr(config, "sliding_window", None)
    return (
        config.model_type in PACKABLE
        and config._attn_implementation in ("sdpa", "eager", cpu.ATTENTION)
        and rope.get("rope_type") not in ("dynamic", "longrope")  # these depend on the longest prompt in a pass
        and (window is None or window >= max_model_len)
    )
