"""The least that scoring can cost: the prefix tree's FLOPs, at this machine's matrix-product rate."""

import time
from statistics import median

import torch

from lmunit_harness.engines.packing import shared_length
from lmunit_harness.judge.profile import Profile


def product_rate(config, dtype):
    """The best rate, in FLOP/s, that torch reaches here on the judge's largest matrix product."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    inputs, weight = (
        torch.randn(rows, config.hidden_size, dtype=dtype, device=device) for rows in (2048, config.intermediate_size)
    )
    products = [lambda: torch.nn.functional.linear(inputs, weight)]
    if device == "cpu":
        products.append(lambda: torch.ops.mkldnn._linear_pointwise(inputs, weight, None, "none", [], ""))

    def seconds(product):
        started = time.perf_counter()
        product()[0, 0].item()
        return time.perf_counter() - started

    return 2 * 2048 * weight.numel() / min(median(seconds(product) for _ in range(41)) for product in products)


def tree(cases, tokenizer, config):
    """The distinct prefix tokens, and the FLOPs of the layers' products and attention for them."""
    prompts = tokenizer.encode_chats(list(map(Profile.load("lmunit").render, cases)))
    prompts = sorted(prompt + tokenizer.encode('{"score": ') for prompt in prompts)
    depths = [
        d
        for before, prompt in zip([[], *prompts], prompts, strict=False)
        for d in range(shared_length(before, prompt), len(prompt))
    ]
    heads = config.num_attention_heads + config.num_key_value_heads
    parameters = config.hidden_size * (2 * heads * config.head_dim + 3 * config.intermediate_size)
    attention = 4 * config.num_attention_heads * config.head_dim * sum(depths)
    return len(depths), config.num_hidden_layers * (2 * parameters * len(depths) + attention)


class RateLog:
    """The rate before and after each contender. Where it moves, the machine was busy with something else."""

    def __init__(self, config, dtype):
        self._arguments = config, getattr(torch, dtype)
        self.rates = {"the start": product_rate(*self._arguments)}

    def note(self, contender):
        """Returns the mean of the rates on either side of the contender that has just run."""
        before = list(self.rates.values())[-1]
        self.rates[contender] = product_rate(*self._arguments)
        return (before + self.rates[contender]) / 2

    def __str__(self):
        rates = ", ".join(f"{rate / 1e9:.0f} after {name}" for name, rate in self.rates.items())
        return f"Matrix products on {torch.get_num_threads()} threads, in GFLOP/s: {rates}."
