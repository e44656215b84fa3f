import random

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from lmunit_harness.engines.transformers import PACKABLE, TransformersEngine
from tests.support.tiny import branching_prompts, one_by_one, through, tiny


@pytest.fixture(params=["AVX2", "AVX512"])
def either_processor(request, monkeypatch):
    """They get different kernels, and both kinds run on any processor."""
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: request.param)


@pytest.mark.parametrize("model_type", sorted(PACKABLE))
def test_packed_architectures_match_their_plain_forward_pass(model_type, either_processor):
    model, prompts = tiny(model_type), branching_prompts()
    expected, engine = one_by_one(model, prompts), TransformersEngine(model, pack_tokens=16)
    assert engine.packs_prompts
    torch.testing.assert_close(through(engine, prompts), expected, atol=1e-4, rtol=0)


def test_long_prompts_match_across_packs_and_blocks_of_attention(either_processor):
    rng, model = random.Random(0), tiny("qwen2", max_position_embeddings=2048)
    stem = rng.choices(range(32), k=1100)  # longer than two packs, so that one holds no prompt's end
    prompts = [stem[:shared] + rng.choices(range(32), k=90) for shared in (1100, 1000, 600, 130, 128, 5, 0)]
    expected = one_by_one(model, prompts)
    torch.testing.assert_close(
        through(TransformersEngine(model, pack_tokens=512), prompts), expected, atol=1e-4, rtol=0
    )


@pytest.mark.parametrize(
    ("model_type", "overrides"), [("mistral", {"sliding_window": 4}), ("gemma2", {}), ("gpt2", {})]
)
def test_other_architectures_take_the_plain_path(model_type, overrides):
    model, prompts = tiny(model_type, **overrides), branching_prompts()
    expected, engine = one_by_one(model, prompts), TransformersEngine(model)
    assert not engine.packs_prompts
    torch.testing.assert_close(through(engine, prompts), expected, atol=1e-4, rtol=0)


@settings(max_examples=40)
@given(st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=10), min_size=1, max_size=8), st.integers(1, 20))
def test_no_order_duplicate_or_pack_size_changes_a_result(prompts, pack_tokens):
    model = tiny("llama")
    expected = one_by_one(model, prompts)
    packed = through(TransformersEngine(model, pack_tokens=pack_tokens), prompts)
    torch.testing.assert_close(packed, expected, atol=1e-4, rtol=0)


def test_decoding_is_greedy_whatever_the_checkpoint_asks_for():
    model, prompt = tiny("llama", eos_token_id=None), [3, 4, 5]
    expected = []
    for _ in range(12):
        expected.append(model(torch.tensor([prompt + expected])).logits[0, -1].argmax().item())
    model.generation_config.update(do_sample=True, temperature=5.0, repetition_penalty=9.0)
    assert TransformersEngine(model).decode([prompt], 12) == [expected]
