"""Seeded properties of the whole judge. Packing's own is in test_transformers_engine.py."""

import csv
import json
from html.parser import HTMLParser
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow.parquet
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from lmunit_harness import Case, Judge
from lmunit_harness.cli import main
from lmunit_harness.engines import vllm
from tests.support.processes import read_lines
from tests.support.servers import ChatServer, chat_reply, http_server

ON_THE_SHARED_SERVER = [pytest.mark.slow, pytest.mark.vllm, pytest.mark.xdist_group("server")]
POOL = [Case(query, response, test) for query in ("Q", "Q Q") for response in ("", "Yes.", "Yes. No") for test in "AB"]
TRICKY = [
    "</script>",
    "<!--",
    "{{ x }}",
    "<|im_end|>",
    '"',
    "\\",
    "\n",
    "\x00",
    "\u2028",
    "\x85",
    "\ufeff",
    "\u202e",
    ",",
]
TEXT = st.lists(st.characters(codec="utf-8") | st.sampled_from(TRICKY), max_size=12).map("".join)


@pytest.fixture(params=["transformers", pytest.param("vllm", marks=ON_THE_SHARED_SERVER)])
def judge_and_scores(request, embedded):
    where = embedded if request.param == "transformers" else {"url": request.getfixturevalue("server_url")}
    with Judge(**where, cache="off") as judge:
        yield judge, {case: judge.score([case])[0].score for case in POOL}


@settings(max_examples=30)
@given(cases=st.lists(st.sampled_from(POOL), min_size=1, max_size=20), batch=st.integers(1, 9), cut=st.integers(0, 20))
def test_order_duplicates_and_batch_size_never_change_a_score(judge_and_scores, monkeypatch, cases, batch, cut):
    judge, alone = judge_and_scores
    monkeypatch.setattr(vllm, "_BATCH_PROMPTS", batch)
    judge._reader._engine._pack_tokens = 7 * batch
    found = judge.score(cases[:cut]) + judge.score(cases[cut:])
    assert [each.score for each in found] == pytest.approx([alone[case] for case in cases], abs=1e-4)
    assert len({round(score, 4) for score in alone.values()}) == len(POOL)


def save(path, row):
    if path.suffix == ".parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist([row]), path)
    elif path.suffix == ".csv":
        with path.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([row, row.values()])
    else:
        path.write_text(json.dumps(row, ensure_ascii=False), encoding="utf-8", errors="backslashreplace")


def texts_in(page):
    found = []
    parser = HTMLParser()
    parser.handle_data = lambda data: found.append(data) if data.startswith('{"models"') else None
    parser.feed(page.read_bytes().decode())
    return json.loads(*found)["texts"]


@pytest.fixture
def hosted(monkeypatch):
    with http_server(server := ChatServer()) as url:
        for name, value in {"ENGINE": "openai", "MODEL": "gpt", "URL": url, "MAX_UNSCORED": "1"}.items():
            monkeypatch.setenv(f"LMUNIT_{name}", value)
        yield server


@settings(max_examples=40)
@given(texts=st.tuples(TEXT, TEXT, TEXT), suffix=st.sampled_from([".jsonl", ".json", ".csv", ".parquet"]))
@example(texts=("\ud83d", "\r", "\udc00"), suffix=".jsonl")
def test_any_unicode_text_survives_from_input_to_judge_and_report(hosted, texts, suffix):
    row = {name: f"{name}{text}" for name, text in zip(("query", "response", "unit_test"), texts, strict=True)}
    with TemporaryDirectory() as name:
        source, output, page = (Path(name, file) for file in (f"in{suffix}", "out.jsonl", "report.html"))
        save(source, row)
        if suffix == ".csv":  # where a line break is whichever the file's are
            row = {name: text.replace("\r\n", "\n").replace("\r", "\n") for name, text in row.items()}
        assert main(["score", str(source), "--output", str(output)]) == 0
        assert main(["report", str(output), "--output", str(page)]) == 0
        [line] = read_lines(output)
        assert line.items() >= row.items() and set(texts_in(page)) >= set(row.values())
    sent = hosted.requests[-1][1]["messages"][-1]["content"]
    assert "surrogate" in line["error"] if line["error"] else all(text in sent for text in row.values())


JUDGES = st.fixed_dictionaries(
    {
        "model": st.sampled_from(["a", "b"]),
        "revision": st.sampled_from(["one", "two"]),
        "profile": st.sampled_from(["instruct", "lmunit"]),
        "text_only": st.booleans(),
        "engine_args": st.sampled_from([{}, {"seed": 1}]),
    }
)
CASES = st.builds(Case, st.sampled_from("QR"), st.just("R"), st.just("T"), *[st.sampled_from([None, "X"])] * 2)


@settings(max_examples=15)
@given(st.lists(st.tuples(JUDGES, st.lists(CASES, min_size=1, max_size=3)), min_size=2, max_size=5))
def test_the_cache_never_returns_another_judges_verdict(history):
    """A case reaches the server exactly when this judge has not met it, and otherwise keeps its first score."""
    known, asked = {}, []

    def respond(path, body, headers):
        asked.append(body["messages"])
        return chat_reply(f'{{"score":| {1 + len(asked) % 5}|}}') | {"model": body["model"]}

    with TemporaryDirectory() as cache, http_server(respond) as url:
        for given_settings, cases in [*history, history[0]]:
            with Judge(engine="openai", url=url, cache=cache, **given_settings) as judge:
                judge.check()
                keys, before = [(json.dumps(given_settings, sort_keys=True), case) for case in cases], len(asked)
                scores = [verdict.score for verdict in judge.score(cases)]
            assert len(asked) - before == len(set(keys) - known.keys())
            assert scores == [known.setdefault(key, score) for key, score in zip(keys, scores, strict=True)]
