"""What every contender does around its scoring. Standard library only, since the reference has its own environment."""

import json
import sys
import time


def read():
    return json.loads(sys.argv[1])


def run(score, tokens_so_far):
    """Standard input is a socket. Each line from it is a sample, and gets a line in reply."""
    with open(0, "w", buffering=1, closefd=False) as replies:
        for line in sys.stdin:
            cases, tokens, started = json.loads(line), tokens_so_far(), time.perf_counter()
            scores = score(cases)
            seconds = time.perf_counter() - started
            print(json.dumps({"seconds": seconds, "tokens": tokens_so_far() - tokens, "scores": scores}), file=replies)


def chat(case):
    parts = {
        "Query": "query",
        "Response": "response",
        "Unit Test": "unit_test",
        "Rubric": "rubric",
        "Reference Answer": "reference",
    }
    text = "\n\n".join(f"{title}: {case[key]}" for title, key in parts.items() if case[key] is not None)
    return [{"role": "system", "content": "rationale=No"}, {"role": "user", "content": text}]


def count_embedded_tokens():
    """A function that gives the number of tokens that torch models in this process have computed."""
    import torch

    counts = []

    def count(module, inputs):
        if isinstance(module, torch.nn.Embedding):
            counts.append(inputs[0].numel())

    torch.nn.modules.module.register_module_forward_pre_hook(count)
    return lambda: sum(counts)
