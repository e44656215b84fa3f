import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import lmunit_harness
from lmunit_harness import Case, Judge, LMUnitError, Verdict
from tests.support import standin

CASE = Case("Name a river.", "The Nile.", "Is it a river?")
LOADING = "loading the judge"


def score(settings, *cases):
    with Judge(**settings) as judge:
        return judge.score(cases)


def prompt_of(checkpoint, text):
    chat = [{"role": "system", "content": "rationale=No"}, {"role": "user", "content": text}]
    tokenizer = AutoTokenizer.from_pretrained(checkpoint)
    return tokenizer.encode(
        tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True) + '{"score": '
    )


def profile_with(tmp_path, old, new):
    text = (Path(lmunit_harness.__file__).parent / "judge/profiles/lmunit.yaml").read_text()
    assert old in text
    (tmp_path / "profile.yaml").write_text(text.replace(old, new))
    return tmp_path / "profile.yaml"


def test_the_score_is_the_expected_digit_after_the_published_prompt(embedded, checkpoint):
    text = (
        "Query: Name a river.\n\nResponse: The Nile.\n\nUnit Test: Is it a river?\n\nRubric: R\n\nReference Answer: A"
    )
    logits = AutoModelForCausalLM.from_pretrained(checkpoint)(torch.tensor([prompt_of(checkpoint, text)])).logits
    odds = logits[0, -1, AutoTokenizer.from_pretrained(checkpoint).convert_tokens_to_ids(list("0123456"))].softmax(0)
    [verdict] = score(embedded, replace(CASE, rubric="R", reference="A"))
    assert verdict.score == pytest.approx((odds * torch.arange(7)).sum().item(), abs=1e-3)
    assert list(verdict.probabilities.values()) == pytest.approx(odds.tolist(), abs=1e-3)
    assert verdict.error is None


def test_decoding_in_full_gives_the_one_pass_score(embedded, tmp_path):
    never_enough = profile_with(tmp_path, "min_label_mass: 0.5", "min_label_mass: 1")
    assert score(embedded | {"profile": never_enough}, CASE)[0].score == pytest.approx(
        score(embedded, CASE)[0].score, abs=1e-3
    )


def test_cold_cached_reordered_and_repeated_cases_score_alike(embedded, capsys):
    cases = [replace(CASE, response=f"River {number}.") for number in range(6)]
    cold = score(embedded, *cases)
    capsys.readouterr()
    assert score(embedded, *cases) == cold
    assert LOADING not in capsys.readouterr().err
    shuffled = score(embedded | {"cache": "off"}, *cases[::-1], cases[0])
    assert [each.score for each in shuffled] == pytest.approx([each.score for each in [*cold[::-1], cold[0]]], abs=1e-3)
    assert len({each.score for each in cold}) == 6


def test_whatever_decides_a_score_misses_the_cache(embedded, checkpoint, tmp_path, capsys):
    folder = shutil.copytree(checkpoint, tmp_path / "judge")
    settings = embedded | {"model": folder}
    [first] = score(settings, CASE)
    changes = [
        ({}, replace(CASE, rubric="R")),
        ({}, replace(CASE, reference="A")),
        ({"profile": profile_with(tmp_path, "rationale={{", "rationale:{{")}, CASE),
        ({"dtype": "bfloat16"}, CASE),
        ({"engine_args": {"attn_implementation": "eager"}}, CASE),
    ]
    for other, case in changes:
        capsys.readouterr()
        score(settings | other, case)
        assert LOADING in capsys.readouterr().err
    with Judge(**settings) as judge:
        assert judge.score([replace(CASE, name="n", weight=2)])[0].score == first.score
        assert LOADING not in capsys.readouterr().err
        standin.build(folder, seed=7)
        assert abs(judge.score([CASE])[0].score - first.score) > 1e-3


def test_a_case_one_token_too_long_is_alone_unscored_and_never_cached(embedded, checkpoint):
    longer = replace(CASE, response="The Nile. Yes")
    length = len(prompt_of(checkpoint, "Query: Name a river.\n\nResponse: The Nile. Yes\n\nUnit Test: Is it a river?"))
    padding = " river" * 40  # so that the probes fit
    cases = [replace(case, query=case.query + padding) for case in (CASE, longer)]
    fits, too_long = score(embedded | {"max_model_len": length + 40}, *cases)
    assert fits.score is not None
    assert (too_long.score, too_long.passed, too_long.probabilities) == (None, None, {})
    assert f"has {length + 40} tokens" in too_long.error and f"at most {length + 39}" in too_long.error
    assert score(embedded, cases[1])[0].score is not None


def test_broken_unicode_is_unscored_and_an_empty_response_is_not(embedded):
    broken, empty = score(embedded, replace(CASE, response="\ud83d"), replace(CASE, response=""))
    assert "Unicode" in broken.error and empty.score is not None


def test_an_ordinary_chat_model_needs_the_instruct_profile():
    settings = {"model": standin.TOKENIZER, "engine": "transformers", "devices": "cpu"}
    with pytest.raises(LMUnitError, match="profile=instruct"):
        score(settings, CASE)
    [verdict] = score(settings | {"profile": "instruct"}, CASE)
    assert 1 < verdict.score < 5 and list(verdict.probabilities) == list("12345")


def test_a_score_at_the_threshold_passes():
    assert Verdict(CASE, 2.5, 2.5).passed and not Verdict(CASE, 2.5, 2.4999).passed


def test_a_stored_verdict_stands_alone(embedded):
    case = replace(CASE, name="n", weight=2, tags=("t",), threshold=4, baselines=("A desk.", CASE.response))
    [verdict] = score(embedded, case)
    assert Verdict.from_dict(json.loads(json.dumps(verdict.to_dict()))) == verdict
    assert verdict.baselines[1].score == verdict.score != verdict.baselines[0].score


def test_the_signature_follows_judge_tests_and_data_but_not_responses(embedded):
    def sign(case=CASE, **changes):
        return Judge(**embedded | changes).signature([case])

    assert sign(replace(CASE, response="Other.")) == sign()
    others = [sign(replace(CASE, **{name: "x"})) for name in ("query", "unit_test", "rubric", "reference")]
    others += [sign(replace(CASE, threshold=4)), sign(dtype="bfloat16"), sign(profile="instruct")]
    assert len({sign(), *others}) == 8
    assert sign().startswith("judge:standin|rev:") and "/" not in sign()


def test_a_folder_that_is_missing_or_incomplete_is_named(embedded, checkpoint, tmp_path):
    with pytest.raises(LMUnitError, match="does not exist"):
        Judge(**embedded | {"model": tmp_path / "nowhere"}).check()
    (shutil.copytree(checkpoint, tmp_path / "partial") / "model.safetensors").unlink()
    with pytest.raises(LMUnitError, match="lacks some or all of its weight files"):
        Judge(**embedded | {"model": tmp_path / "partial"}).check()


def test_cached_scoring_imports_neither_torch_nor_the_harness(embedded):
    score(embedded, CASE)
    program = f"""
import sys, pathlib, os, platformdirs
platformdirs.user_cache_path = lambda name: pathlib.Path(os.environ["XDG_CACHE_HOME"], name)
from lmunit_harness import Case, Judge
assert Judge(**{embedded!r}).score([{CASE!r}])[0].score
print(sorted({{"torch", "lm_eval", "datasets", "transformers", "vllm"}} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"


def test_fp8_is_in_the_signature_only_when_asked_for(checkpoint):
    cases = [Case("Q", "A", "Good?")]
    assert "|quant:fp8|" in Judge(model=checkpoint, engine="vllm", quantization="fp8").signature(cases)
    assert "quant:" not in Judge(model=checkpoint, engine="vllm").signature(cases)
