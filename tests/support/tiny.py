"""Random models of any architecture, and two ways to read the same labels from them."""

import random

import torch
from transformers import AutoConfig, AutoModelForCausalLM

LABELS = [1, 5, 7]


def tiny(model_type, **overrides):
    torch.manual_seed(0)
    sizes = {"vocab_size": 32, "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "head_dim": 8}
    sizes |= {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 128}
    tokens = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    config = AutoConfig.for_model(model_type, **sizes | tokens | {"initializer_range": 0.3} | overrides)
    return AutoModelForCausalLM.from_config(config).eval()


def one_by_one(model, prompts):
    """Call this before an engine has had the model, and changed its layers."""
    with torch.no_grad():
        logits = [model(torch.tensor([prompt], device=model.device)).logits[0, -1] for prompt in prompts]
    return torch.stack(logits).float().log_softmax(-1)[:, LABELS].cpu()


def through(engine, prompts):
    found = {number: row for batch in engine.label_logprobs(prompts, LABELS) for number, row in batch.items()}
    return torch.tensor([found[number] for number in range(len(prompts))])


def branching_prompts():
    rng = random.Random(0)
    stems = [rng.choices(range(32), k=30) for _ in range(3)]
    return sorted(
        rng.choice(stems)[: rng.randint(1, 30)] + rng.choices(range(32), k=rng.randint(0, 9)) for _ in range(20)
    )
