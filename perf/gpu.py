"""The embedded engine on a GPU, with random weights in Llama-3.1-8B's shape. Needs only torch and transformers.

python -m perf.gpu DATA

The prompts are real cases cut into pieces of about a token's length, so the trees are real and no tokenizer is needed.
"""

import argparse
import json
import re
import time
import zlib
from pathlib import Path

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import AutoConfig, AutoModelForCausalLM

from lmunit_harness.engines.packing import packs
from lmunit_harness.engines.transformers import TransformersEngine

LLAMA_8B = {
    "model_type": "llama",
    "hidden_size": 4096,
    "intermediate_size": 14_336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128_256,
}
TENTH_OF_QWEN_72B = {
    "model_type": "qwen2",
    "hidden_size": 8192,
    "intermediate_size": 29_568,
    "num_hidden_layers": 8,  # of 80
    "num_attention_heads": 64,
    "num_key_value_heads": 8,
    "vocab_size": 152_064,
}
TINY = LLAMA_8B | {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1, "vocab_size": 512}
SHAPES = {"8b": LLAMA_8B, "72b-tenth": TENTH_OF_QWEN_72B, "tiny": TINY}
LABELS = list(range(7))


def workloads(data):
    def rows(name):
        return [json.loads(line) for line in (data / f"{name}.jsonl").read_text().split("\n") if line]

    def answered(name, key, column):
        answers = {row[key]: row[column] for row in rows(f"responses/{name}.responses")}
        return [(row, answers[row[key]]) for row in rows(name) if row[key] in answers]

    def pairs(name, query, sides):
        return [(row[query], row[side], "Is the response helpful?") for row in rows(name) for side in sides]

    def rated(name):
        columns = ("query", "response", "natural_unit_test", "rubric", "reference_answer")
        return [tuple(row[column] for column in columns) for row in rows(name)]

    skills = {
        row["Skill"].lower(): (row["Criteria"], *row["Scoring"].values()) for row in rows("kaistAI__FLASK.skills")
    }
    return {
        "InfoBench answers": [
            (row["instruction"], row["input"], answer, question)
            for row, answer in answered("kqsong__InFoBench", "id", "output")
            for question in row["decomposed_questions"]
        ],
        "LFQA pairs": pairs("ContextualAI__LFQA", "query", ("response_a", "response_b")),
        "FLASK answers": [
            (row["instruction"], answer, *skills[skill.lower()], row["answer"])
            for row, answer in answered("kaistAI__FLASK", "idx", "response")
            for skill in row["skill"]
        ],
        "RewardBench pairs": pairs("allenai__reward-bench", "prompt", ("chosen", "rejected")),
        "FLASK, rated": rated("ContextualAI__Flask"),
        "BiGGen, rated": rated("ContextualAI__BigGenBench"),
    }


def as_tokens(parts, vocabulary):
    pieces = re.findall(r" ?\w{1,8}| ?[^\w\s]|\s+", "\n\n".join(parts))
    return [0] * 16 + [zlib.crc32(piece.encode()) % vocabulary for piece in pieces] + [1] * 9


def timed(work, *arguments):
    """The work ends by reading its result, which waits for the GPU."""
    started = time.perf_counter()
    result = work(*arguments)
    return time.perf_counter() - started, result


@torch.inference_mode()
@sdpa_kernel(SDPBackend.FLASH_ATTENTION)  # it needs no plan for each new shape
def padded_batches(model, prompts, batch_tokens=16_384):
    """The usual way to batch: sorted by length and padded on the right, where causal attention needs no mask."""
    waiting, found = sorted(range(len(prompts)), key=lambda number: len(prompts[number])), {}
    while waiting:
        longest = len(prompts[waiting[-1]])
        numbers = [waiting.pop() for _ in range(min(len(waiting), max(1, batch_tokens // longest)))]
        batch = [prompts[number] for number in numbers]
        ids = torch.tensor([prompt + [0] * (longest - len(prompt)) for prompt in batch], device=model.device)
        hidden = model.base_model(ids, use_cache=False).last_hidden_state
        logits = model.lm_head(hidden[range(len(batch)), [len(prompt) - 1 for prompt in batch]])
        found |= zip(numbers, logits.float().log_softmax(-1)[:, LABELS].tolist(), strict=True)
    return [found[number] for number in range(len(prompts))]


def product_rate(config, device):
    """In FLOP/s: the best of three short bursts, which is more than a card sustains."""
    inputs, weight = (
        torch.randn(rows, config.hidden_size, dtype=torch.bfloat16, device=device)
        for rows in (8192, config.intermediate_size)
    )

    def burst():
        for _ in range(20):
            product = inputs @ weight.T
        return product[0, 0].item()

    return 2 * 8192 * weight.numel() * 20 / min(timed(burst)[0] for _ in range(3))


def through(engine, prompts):
    return [row for batch in engine.label_logprobs(prompts, LABELS) for row in batch.values()]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--shape", choices=SHAPES, default="8b", help="tiny takes a few cases on the CPU, as a trial")
    parser.add_argument("--pack-tokens", type=int)
    options = parser.parse_args()
    device, most_cases = ("cpu", 8) if options.shape == "tiny" else ("cuda", None)
    torch.manual_seed(0)
    config = AutoConfig.for_model(**SHAPES[options.shape], max_position_embeddings=32_768)
    with torch.device(device):
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    engine = TransformersEngine(model, pack_tokens=options.pack_tokens)
    rate = product_rate(config, device)
    flops_per_token = 2 * sum(parameter.numel() for parameter in model.base_model.layers.parameters())
    card = torch.cuda.get_device_name() if device == "cuda" else "CPU"
    print(f"{card}, torch {torch.__version__}: {rate / 1e12:.3g} TFLOP/s in matrix products")
    for name, cases in workloads(options.data).items():
        encoded = (as_tokens(parts, config.vocab_size) for parts in cases[:most_cases])
        prompts = sorted(tokens for tokens in encoded if len(tokens) < 8192)
        tree = sum(len(pack.tokens) for pack in packs(prompts, 4096))
        through(engine, prompts[:4])
        padded_batches(model, prompts[:4])
        if device == "cuda":
            torch.cuda.reset_peak_memory_stats()
        ours, found = timed(through, engine, prompts)
        peak = torch.cuda.max_memory_allocated() if device == "cuda" else 0
        padded, expected = timed(padded_batches, model, prompts)
        apart = (torch.tensor(found) - torch.tensor(expected)).abs()
        print(
            f"{name}: {len(prompts)} cases, {sum(map(len, prompts))} tokens, {tree} in the tree, {ours:.1f} s,"
            f" {peak / 2**30:.1f} GiB, {tree * flops_per_token / ours / rate:.0%} of the product rate,"
            f" {padded / ours:.2f} times as fast as padded batches ({padded:.1f} s);"
            f" log-probabilities differ by {apart.mean():.3f}, and at most {apart.max():.2f}"
        )


if __name__ == "__main__":
    main()
