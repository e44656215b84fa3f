"""The transformers engine on an NVIDIA GPU, beside the same model in float32 on the CPU. `make test-gpu` runs these."""

import json
import random

import pytest
import torch
from accelerate import dispatch_model

from lmunit_harness import Case, Judge, LMUnitError
from lmunit_harness.engines.transformers import PACKABLE, TransformersEngine
from tests.support import standin
from tests.support.processes import command, read_output
from tests.support.tiny import LABELS, branching_prompts, one_by_one, through, tiny


def text(seed, words):
    return " ".join(random.Random(seed).choices(standin.WORDS, k=words))


CASES = [Case(text(n // 6, 30), text(n // 3, 40 * n), text(n, 8)) for n in range(1, 40)]


def scores(judge):
    return torch.tensor([verdict.score for verdict in judge.score(CASES)])


@pytest.mark.parametrize("pack_tokens", [1, 16, None])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("model_type", [*sorted(PACKABLE), "gemma2"])
def test_the_engine_is_as_exact_as_a_plain_forward_pass_in_that_dtype(model_type, dtype, pack_tokens):
    model, prompts = tiny(model_type), branching_prompts()
    exact = one_by_one(model, prompts)
    rounding = (one_by_one(model.to("cuda", dtype), prompts) - exact).abs().mean()
    found = through(TransformersEngine(model, pack_tokens=pack_tokens), prompts)
    assert (found - exact).abs().mean() < 2 * rounding + 1e-5


def test_a_model_with_the_hooks_that_spread_it_over_cards_is_read_and_decoded_alike():
    prompts, found = branching_prompts(), []
    for has_hooks in (False, True):
        model = tiny("qwen2").to("cuda", torch.bfloat16)
        if has_hooks:
            parts = ("model.embed_tokens", "model.rotary_emb", "model.layers.0", "model.layers.1", "model.norm")
            dispatch_model(model, dict.fromkeys((*parts, "lm_head"), 0), force_hooks=True)
        engine = TransformersEngine(model, pack_tokens=16)
        found.append((through(engine, prompts).tolist(), engine.decode(prompts[:2], 5)))
    assert found[0] == found[1]


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-3), (None, 0.1)])
def test_a_judge_finds_the_gpu_gives_the_cpus_scores_and_frees_it(embedded, checkpoint, dtype, tolerance):
    with Judge(**embedded) as judge:
        expected = scores(judge)
    with Judge(model=checkpoint, engine="transformers", dtype=dtype) as judge:
        found, held = scores(judge), torch.cuda.memory_allocated()
        assert (dtype or "bfloat16") in judge.signature(CASES)
    print(f"{dtype}: mean difference {(found - expected).abs().mean():.1e}, spread {expected.std():.2f}")
    assert 0 < (found - expected).abs().mean() < tolerance  # not 0: the CPU's verdicts are not these
    assert torch.cuda.memory_allocated() < held - 2**24


def test_running_out_of_memory_is_a_clear_error():
    engine = TransformersEngine(tiny("llama", intermediate_size=2**20).to("cuda"))
    torch.cuda.set_per_process_memory_fraction(2 * torch.cuda.memory_allocated() / torch.cuda.mem_get_info()[1])
    try:
        with pytest.raises(LMUnitError, match="ran out of GPU memory"):
            list(engine.label_logprobs(sorted(random.Random(n).choices(range(32), k=99) for n in range(9)), LABELS))
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


def test_the_model_and_the_judge_share_a_gpu_in_both_commands(checkpoint, quoted_checkpoint, small_data, tmp_path):
    judge = {"MODEL": checkpoint, "ENGINE": "transformers", "DATA": str(small_data), "CACHE": "off"}
    common = ["--model", "hf", "--model_args", f"pretrained={quoted_checkpoint}", "--device", "cuda:0"]
    common += ["--tasks", "lmunit_flask", "--apply_chat_template", "--include_path"]
    common.append(command("lmunit-harness", "path").stdout.strip())
    found = []
    for name, *program in (["lm_eval"], ["lmunit-harness", "run"]):
        environment = {f"LMUNIT_{key}": value for key, value in judge.items()}
        command(name, *program, *common, "--output_path", tmp_path / name, env=environment)
        results, _ = read_output(tmp_path / name)
        assert "dtype:bfloat16" in json.dumps(results)
        found.append(results["results"]["lmunit_flask"]["lmunit,none"])
    assert found[0] == pytest.approx(found[1], abs=0.01)
