"""The authors' unmodified `lmunit` package on vLLM, with its default prefix cache."""

import functools
import os

import job


def main():
    import torch

    options = {"dtype": (task := job.read())["dtype"]}
    if not torch.cuda.is_available():  # what our own server does on a CPU, and without which it starts far slower
        options["enforce_eager"] = True
        os.environ["TORCH_COMPILE_DISABLE"] = "1"
    import vllm

    vllm.LLM = functools.partial(vllm.LLM, **options)
    from lmunit import LMUnit

    judge, counts = LMUnit(task["judge"], tp_size=task.get("tensor_parallel_size", 1)), []
    generate = judge.llm.generate

    def counting(*arguments):
        outputs = generate(*arguments)
        counts.extend(len(o.prompt_token_ids) - o.num_cached_tokens + len(o.outputs[0].token_ids) - 1 for o in outputs)
        return outputs

    def score(cases):
        prompts = [
            judge.tokenizer.apply_chat_template(job.chat(c), tokenize=False, add_generation_prompt=True) for c in cases
        ]
        answers = judge.generate(prompts, vllm.SamplingParams(temperature=0.0, max_tokens=10, logprobs=20))
        return [answer["score"] for answer in answers]

    judge.llm.generate = counting
    job.run(score, lambda: sum(counts))


if __name__ == "__main__":
    main()
