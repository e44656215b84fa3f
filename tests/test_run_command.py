"""`lmunit-harness run` beside the real `lm_eval`, on unmodified built-in tasks."""

import json
import os
import shutil
import subprocess
import threading
from pathlib import Path

import psutil
import pytest
import yaml

from tests.support import builtins, standin
from tests.support.processes import BIN, all_ended, command, descendants, read_lines, read_output, wait_for
from tests.support.servers import ChatServer, FaultyVllm, chat_reply, http_server

pytestmark = pytest.mark.slow
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
GENERATING = ["gsm8k", "wmt16-de-en", "truthfulqa_gen", "drop", "squad_completion"]
STARTED = "Running generate_until requests: "


def hf(model=MODEL, more=""):
    return ["--model", "hf", "--model_args", f"pretrained={model},dtype=float32{more}", "--device", "cpu"]


def saving(folder):
    return ["--gen_kwargs", "max_gen_toks=8", "--log_samples", "--output_path", folder]


def ours(results):
    return {task: {k: v for k, v in row.items() if k.startswith("lmunit")} for task, row in results["results"].items()}


def scores(samples):
    return {
        task: [v["score"] for each in found for v in each.get("lmunit_verdicts", [])] for task, found in samples.items()
    }


@pytest.fixture
def folder(tmp_path, monkeypatch, judge_in_environment):
    monkeypatch.chdir(builtins.write(tmp_path))
    return tmp_path


def test_existing_values_are_unchanged_and_every_route_gives_the_same_scores(folder, monkeypatch):
    monkeypatch.setenv("LMUNIT_CACHE", "off")
    common = [*hf(), "--apply_chat_template", "--batch_size", "3"]
    tasks = ",".join([*GENERATING, "arc_easy"])
    command("lm_eval", *common, "--tasks", tasks, *saving("plain"))
    plain, plain_samples = read_output("plain")

    done = command("lmunit-harness", "run", *common, "--tasks", tasks, "--suite", "helpfulness", *saving("run"))
    run, run_samples = read_output("run")
    assert "generate no text: arc_easy" in done.stderr
    assert done.stderr.index("Query: Question: Ana has 0 figs") < done.stderr.index("Loading weights")
    assert all(f"|{name} " in done.stdout for name in ("acc", "f1", "bleu", "lmunit"))
    assert (folder / "run" / MODEL.replace("/", "__")).is_dir()
    assert run.keys() == plain.keys()
    for key in plain.keys() - {"results", "configs", "higher_is_better", "task_hashes", "date", "pretty_env_info"}:
        assert "time" in key or run[key] == plain[key], key

    judged = "".join(
        f"  - {{task: {task}, class: !function lmunit_harness.JudgedTask, lmunit: {{suite: helpfulness}}}}\n"
        for task in GENERATING
    )
    (folder / "judged.yaml").write_text(f"group: judged\ntask:\n{judged}  - task: arc_easy\n")
    command("lm_eval", *common, "--tasks", "judged.yaml", *saving("direct"))
    direct, direct_samples = read_output("direct")

    for results, samples in [(run, run_samples), (direct, direct_samples)]:
        for task, row in plain["results"].items():
            assert row.items() - {("alias", task)} <= results["results"][task].items()
            for old, new in zip(plain_samples[task], samples[task], strict=False):
                assert (old | {"metrics": new["metrics"]}).items() <= new.items()
                assert set(old["metrics"]) <= set(new["metrics"])
    assert all(ours(run)[task] == pytest.approx(ours(direct)[task], abs=1e-3) for task in GENERATING)
    assert all(len(scores(run_samples)[task]) == 9 for task in GENERATING) and ours(run)["arc_easy"] == {}

    shutil.rmtree(folder / "openai")
    files = [path for task in GENERATING[:4] for path in (folder / "plain").rglob(f"samples_{task}_*")]
    command("lmunit-harness", "score", *files, "--suite", "helpfulness", "--output", "scored.jsonl")
    expected = [score for task in GENERATING[:4] for score in scores(run_samples)[task]]
    assert [line["score"] for line in read_lines("scored.jsonl")] == pytest.approx(expected, abs=1e-3)


@pytest.mark.thorough
def test_a_run_killed_while_judging_continues_and_no_other_models_answers_are_taken(folder, checkpoint):
    """The stand-in is the model under test too. The judge hangs on its second batch, and the run is killed."""
    model = shutil.copytree(checkpoint, folder / "model")
    hanging, release = threading.Event(), threading.Event()

    def hang(body):
        if len(body["prompt"]) < 128 and not release.is_set():
            hanging.set()
            release.wait()
            return None
        return False

    vllm = FaultyVllm(checkpoint, hang)
    (folder / "many.yaml").write_text(yaml.safe_dump([f"Test {number}?" for number in range(80)]))
    with http_server(vllm) as url:
        arguments = [
            "run",
            *hf(model),
            "--tasks",
            "drop",
            "--suite",
            "many.yaml",
            "--judge-engine",
            "vllm",
            "--judge-url",
            url,
        ]
        with subprocess.Popen([BIN / "lmunit-harness", *arguments, *saving("out")], stderr=subprocess.DEVNULL) as first:
            wait_for(lambda: hanging.is_set() and vllm.scored and not first.poll())
            journal = next((folder / "cache").rglob("journals/*.sqlite"))
            wait_for(lambda: journal.stat().st_size > 30_000 and len(list(journal.parent.iterdir())) == 1)
            assert not descendants(first.pid)  # the model's process has gone before the judge works
            first.kill()
        release.set()
        vllm.scored = []
        again = command("lmunit-harness", *arguments, *saving("out"))
        assert STARTED not in again.stderr and sum(map(len, vllm.scored)) == 80
        continued, before = read_output("out")

        command(
            "lmunit-harness", "score", "out", "--judge-engine", "vllm", "--judge-url", url, "--output", "fresh.jsonl"
        )
        fresh = [line["score"] for line in read_lines("fresh.jsonl")]
        assert sum(map(len, vllm.scored)) == 80 + 240
        assert continued["results"]["drop"]["lmunit,none"] == pytest.approx(sum(fresh) / 240)

        standin.build(model, standin.QUOTED)
        command("lmunit-harness", *arguments, *saving("out"))
        assert read_output("out")[1]["drop"][0]["resps"] != before["drop"][0]["resps"]


@pytest.mark.thorough
def test_a_run_killed_while_generating_leaves_no_process_and_keeps_what_was_done(folder, small_data):
    arguments = [
        "run",
        *hf(),
        "--tasks",
        "lmunit_biggen",
        "--data",
        small_data,
        "--output_path",
        "out",
        "--log_samples",
    ]
    with subprocess.Popen(
        [BIN / "lmunit-harness", *arguments, "--gen_kwargs", "max_gen_toks=24"], stderr=subprocess.PIPE
    ) as first:
        seen = b""
        while b"requests:  40%" not in seen:
            seen += (more := first.stderr.read1())
            assert more, seen.decode()
        tree = psutil.Process(first.pid).children(recursive=True)
        first.kill()
    wait_for(lambda: all_ended(tree), 20)
    again = command("lmunit-harness", *arguments, "--gen_kwargs", "max_gen_toks=24")
    assert "Cached requests: 0" not in again.stderr and STARTED in again.stderr
    other = command("lmunit-harness", *arguments, "--gen_kwargs", "max_gen_toks=2")
    assert "Cached requests: 0" in other.stderr


@pytest.mark.harness
def test_a_nemo_config_a_group_and_wandb_with_no_token_in_any_file(folder, checkpoint, private_cache):
    (folder / "tasks").mkdir()
    (folder / "tasks/both.yaml").write_text(
        "group: both\ntask: [drop, squad_completion]\naggregate_metric_list: [{metric: f1}]\n"
    )
    params = {
        "max_tokens": 4,
        "extra": {"hf_token": "hf_planted1", "use_greedy": True, "bootstrap_iters": 0, "num_fewshot": 0},
    }
    (folder / "nemo.json").write_text(json.dumps({"tasks": {"sums": {"type": "gsm8k"}}, "params": params}))
    (folder / "config.yaml").write_text("include_path: tasks\nlog_samples: true\nmetadata: {api_key: hf_planted2}\n")
    done = command(
        "lmunit-harness",
        *["run", *hf(checkpoint, ",token=hf_planted3"), "--nemo-config", "nemo.json", "--config", "config.yaml"],
        *[
            "--tasks",
            "both",
            "--unit-test",
            "Is it {right}?",
            "--output_path",
            "out",
            "--wandb_args",
            "project=p,dir=out",
        ],
        env={"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "XDG_DATA_HOME": str(folder / "out/data")},
    )
    results, _ = read_output("out")
    members = [results["results"][task]["lmunit,none"] for task in ("drop", "squad_completion")]
    assert results["groups"]["both"]["lmunit,none"] == pytest.approx(sum(members) / 2)
    assert results["config"]["bootstrap_iters"] == 0
    nemo = json.loads(next((folder / "out").rglob("nemo_results_*.json")).read_text())["tasks"]["sums"]["metrics"]
    assert nemo["lmunit"]["scores"]["lmunit"]["value"] == results["results"]["gsm8k"]["lmunit,none"]
    assert nemo["accuracy"]["scores"]["accuracy"]["value"] == results["results"]["gsm8k"]["exact_match,strict-match"]
    [record] = (folder / "out/wandb").glob("offline-run-*/*.wandb")
    assert b"gsm8k/lmunit_pass" in record.read_bytes()
    written = [path for root in (folder / "out", private_cache.parent) for path in root.rglob("*") if path.is_file()]
    assert [path for path in written if b"hf_planted" in path.read_bytes()] == []
    assert "hf_planted" not in done.stdout + done.stderr


@pytest.mark.vllm
@pytest.mark.thorough
def test_two_ranks_with_one_judge_url_give_what_one_rank_does(folder, server_url, small_data, monkeypatch):
    monkeypatch.setenv("LMUNIT_ENGINE", "vllm")
    monkeypatch.setenv("LMUNIT_URL", server_url)
    monkeypatch.setenv("LMUNIT_DATA", str(small_data))
    common = [*hf(), "--apply_chat_template", "--tasks", "lmunit_flask,lmunit_biggen"]
    include = ["--include_path", command("lmunit-harness", "path").stdout.strip()]
    launch = [
        "torchrun",
        "--nproc-per-node",
        "2",
        "--master-addr",
        "127.0.0.1",
        "--master-port",
        os.getpid() % 9999 + 20_000,
        "-m",
    ]
    on_cpu = {"ACCELERATE_USE_CPU": "true", "PYTHONPATH": str(Path(__file__).parent / "support/two_ranks")}
    command("lmunit-harness", "run", *common, *saving("one"))
    command(*launch, "lm_eval", *common, *include, *saving("two"), env=on_cpu)
    command(*launch, "lmunit_harness", "run", *common, *saving("two_run"), env=on_cpu)
    one, _ = read_output("one")
    for name in ("two", "two_run"):
        two, _ = read_output(name)
        assert len(list((folder / name).rglob("results_*"))) == 1
        for task, config in one["configs"].items():
            assert ours(two)[task] == pytest.approx(ours(one)[task])
            assert two["configs"][task]["lmunit"]["signature"] == config["lmunit"]["signature"]
    assert len(list((folder / "cache").rglob("generations/*/lmunit_flask.rank?.jsonl"))) == 2
    assert len(list((folder / "cache").rglob("generations/*"))) == 1
    assert len(list((folder / "two_run").rglob("lmunit_flask.rank?.jsonl"))) == 2


def test_a_hosted_models_answer_that_ends_in_half_an_emoji_is_judged_explained_and_logged(folder, small_data):
    with http_server(ChatServer(lambda _: chat_reply("Well \U0001f600 \ud83d"))) as url:
        model = ["--model", "local-chat-completions", "--model_args", f"model=m,base_url={url}/v1/chat/completions"]
        task = ["--tasks", "lmunit_lfqa", "--data", small_data, "--apply_chat_template", "--explain", "1"]
        done = command("lmunit-harness", "run", *model, *task, *saving("out"))
    samples = read_output("out")[1]["lmunit_lfqa"]
    verdicts = sorted((each for sample in samples for each in sample["lmunit_verdicts"]), key=lambda v: v["score"])
    assert {each["response"] for each in verdicts} == {samples[0]["resps"][0][0]} == {"Well \U0001f600 \ufffd"}
    assert [each["rationale"] for each in verdicts] == ["", *[None] * (len(verdicts) - 1)]
    assert "gave no rationale for 1" in done.stderr


@pytest.mark.thorough
def test_a_short_run_keeps_a_failed_runs_generations_and_docs_may_come_from_a_set(folder):
    (folder / "shuffled.py").write_text(
        "import datasets\n"
        "rows = [{'text': ' '.join({str(n * k) for n in range(50)})} for k in (1, 2)]\n"
        "def docs(_): return datasets.Dataset.from_list(rows)"
    )
    (folder / "sets.yaml").write_text(
        "{task: sets, dataset_path: openai/gsm8k, dataset_name: main, test_split: test, doc_to_text: text,"
        " doc_to_target: text, process_docs: !function shuffled.docs}"
    )
    arguments = ["run", "--model", "dummy", "--tasks", "sets.yaml", "--unit-test", "T", "--output_path", "out"]
    assert "unscored" in command("lmunit-harness", *arguments, "--judge-max-model-len", "120", status=2).stderr
    command("lmunit-harness", *arguments, "--limit", "1")
    assert len(list((folder / "out").rglob("sets.rank0.jsonl"))) == 1
    assert "using the generations saved" in command("lmunit-harness", *arguments).stderr
    assert not list((folder / "out").rglob("sets.rank0.jsonl"))  # nothing identifies this model, so they are not kept
