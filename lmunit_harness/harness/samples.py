"""Reads the sample files of a harness run, with neither the harness, the dataset nor the model."""

import ast
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
from jinja2.sandbox import SandboxedEnvironment

from lmunit_harness.errors import LMUnitError, tell
from lmunit_harness.harness import WORK
from lmunit_harness.harness.spec import Spec
from lmunit_harness.judge.case import Case, Verdict
from lmunit_harness.judge.tokenizer import ChatTokenizer
from lmunit_harness.reading import is_jsonl_with, read_json, read_jsonl
from lmunit_harness.suites.responses import Responses
from lmunit_harness.thinking import answer_in, fills_allowance, opens_thinking

_SAMPLE_KEYS = {"doc", "doc_id", "resps", "arguments"}
_NAME = re.compile(r"samples_(?P<task>.+)_(?P<time>\d{4}-\d\d-\d\dT[\d.-]+)\.jsonl")
_FUNCTION = re.compile(r"\s*(def |lambda |@|<function|<bound|functools\.partial)")

# As the harness's own, but sandboxed, since a results file may come from anyone.
_TEMPLATES = SandboxedEnvironment(undefined=jinja2.StrictUndefined, keep_trailing_newline=True)
_TEMPLATES.filters["regex_replace"] = lambda text, pattern, repl, count=0: re.sub(pattern, repl, text, count=count)
_compile = cache(_TEMPLATES.from_string)
_tokenizer = cache(ChatTokenizer)


def is_sample_file(path: Path) -> bool:
    return is_jsonl_with(path, _SAMPLE_KEYS)


def find_sample_files(folder: Path) -> list[Path]:
    """The newest of each model and task, since the harness adds a file with every run."""
    newest = {}
    finished = (path for path in folder.rglob("samples_*.jsonl") if WORK not in path.parts)
    found = [(match, path) for path in finished if (match := _NAME.fullmatch(path.name))]
    runs = {(path.parent, match["time"]): path for match, path in found}
    models = {run: _results_beside(path).get("model_name") or "" for run, path in runs.items()}
    for match, path in sorted(found, key=lambda pair: pair[0]["time"]):
        newest[path.parent, models[path.parent, match["time"]], match["task"]] = path
    if not newest:
        raise LMUnitError(f"{folder} has no samples_*.jsonl file. The harness writes them under --log_samples.")
    if older := len(found) - len(newest):
        tell(f"{folder}: {older} sample file(s) from earlier runs of the same tasks are left out")
    return [newest[key] for key in sorted(newest)]


@dataclass(frozen=True)
class SampleFile:
    path: Path
    task: str
    model: str | None
    config: Mapping[str, Any]  # empty without the run's results file
    samples: list[dict[str, Any]]  # one for each doc
    metrics: dict[str, Any]

    @classmethod
    def read(cls, path: Path) -> SampleFile:
        name = _NAME.fullmatch(path.name)
        results = _results_beside(path)
        task = name["task"] if name else path.stem
        by_doc: dict[tuple[int, str], dict[str, Any]] = {}
        for number, sample in read_jsonl(path):  # a doc is logged once for each filter
            if not sample.keys() >= _SAMPLE_KEYS:
                raise LMUnitError(f"{path}, line {number}, is not a harness sample.")
            if (key := (sample["doc_id"], sample.get("doc_hash", ""))) not in by_doc or "lmunit_verdicts" in sample:
                by_doc[key] = sample
        config = results.get("configs", {}).get(task, {})
        return cls(
            path,
            task,
            results.get("model_name"),
            config,
            [by_doc[key] for key in sorted(by_doc)],
            results.get("results", {}).get(task, {}),
        )

    @property
    def has_generations(self) -> bool:
        return any(True for sample in self.samples[:1] for _ in _generations(sample))

    def responses(self, given: Spec | None, threshold: float | None = None) -> Responses:
        """Under the `given` tests, or else those that the run recorded."""
        recorded = {key: value for key, value in self.config.get("lmunit", {}).items() if key in Spec.model_fields}
        inherited = {key: recorded[key] for key in ("query", "reference", "context") if key in recorded}
        spec = given.model_copy(update={k: v for k, v in inherited.items() if not getattr(given, k)}) if given else None
        if recorded and (not spec or recorded.get("benchmark", "").startswith("judge_")):
            spec = Spec.parse(recorded, f"The tests recorded with {self.path}")
        if spec and spec.built_in and spec.published:
            rows = [
                ({"row": each["doc_id"]}, case) for each in self.samples for case in spec.built_in.cases(each["doc"])
            ]
            return Responses(str(self.path), rows, [], self.task, None, spec.benchmark, spec.summarize)
        cases, answers = [], []
        for sample in self.samples:
            stored = [Verdict.from_dict(each).case for each in sample.get("lmunit_verdicts") or []]
            try:
                found = self._answers(sample, stored)
                own = stored if stored and not given else self._cases(sample, spec, stored, found)
            except LMUnitError as error:
                raise LMUnitError(f"{self.path}, doc {sample['doc_id']}: {error}") from None
            if not given:  # a stored threshold may be that of another judge's profile
                own = [
                    replace(case, threshold=recorded.get("threshold") if threshold is None else threshold)
                    for case in own
                ]
            cases += [({"row": sample["doc_id"]}, case) for case in own]
            answers += found
        responses = Responses(str(self.path), cases, answers, self.task, self.model)
        return replace(responses, benchmark=spec.benchmark, summarize=spec.summarize) if spec else responses

    def _cases(
        self, sample: dict[str, Any], spec: Spec | None, stored: list[Case], answers: list[str | None]
    ) -> list[Case]:
        if spec is None:
            raise LMUnitError("the run recorded no unit tests. Give --suite or --unit-test.")
        blank = spec.cases(sample["doc"], lambda: self._query(sample, stored), lambda: self._target(sample))
        return [replace(case, response=answer or "") for answer in answers for case in blank]

    def _answers(self, sample: dict[str, Any], stored: list[Case]) -> list[str | None]:
        repeats = self.config.get("repeats")  # ranks pad their requests by repeating the last
        found = [(prompt, settings, each) for prompt, settings, own in _generations(sample) for each in own[:repeats]]
        if stored and len(stored) % len(found) == 0:
            return [case.response for case in stored[:: len(stored) // len(found)]]
        return [self._answer(*each) for each in found]

    def _answer(self, prompt: str | None, settings: Mapping[str, Any], response: str) -> str | None:
        model_args = self.config.get("metadata", {})
        if not ("think_end_token" in model_args and opens_thinking(prompt or "", at_end=True)):
            return answer_in(response, prompt)
        allowance = next(
            (settings[key] for key in ("max_gen_toks", "max_new_tokens", "max_tokens") if key in settings), 256
        )
        if not fills_allowance(len(response.encode(errors="replace")), allowance):  # a token is at least a byte
            return response
        name = str(model_args.get("tokenizer") or model_args.get("pretrained"))
        try:
            tokens = _tokenizer(name).encode(response)
        except LMUnitError:
            raise LMUnitError(
                f"its answer may be thinking that ran into max_gen_toks. Telling needs the tokenizer of {name}, which"
                " cannot be loaded here."
            ) from None
        return None if fills_allowance(len(tokens), allowance) else response

    def _target(self, sample: Mapping[str, Any]) -> object:
        """A task with choices logs the right one's index. If they come from Python code, there is no reference."""
        target, choices, doc = sample.get("target"), self.config.get("doc_to_choice"), sample["doc"]
        if choices is None or not str(target).isdecimal():
            return target
        try:
            if isinstance(choices, str):
                choices = doc[choices] if choices in doc else ast.literal_eval(_compile(choices).render(doc))
            return list(choices.values() if isinstance(choices, dict) else choices)[int(str(target))]
        except jinja2.TemplateError, SyntaxError, ValueError, TypeError, IndexError:
            return None

    def _query(self, sample: Mapping[str, Any], stored: list[Case]) -> str:
        """Never the logged prompt, which holds chat markup and few-shot examples."""
        if "benchmark" in self.config.get("lmunit", {}):
            return sample["doc"]["prompt"]
        if (query := self._doc_to_text(sample)) or stored:
            return query or stored[0].query
        cause = "its doc_to_text is Python code" if self.config else "the run's results file is not beside it"
        raise LMUnitError(f"{cause}. Give --query, as a template or one of the columns: {', '.join(sample['doc'])}.")

    def _doc_to_text(self, sample: Mapping[str, Any]) -> str | None:
        """The recorded doc_to_text, if it is a column or template whose text the model was really given."""
        source, doc = self.config.get("doc_to_text"), sample["doc"]
        if not isinstance(source, str) or _FUNCTION.match(source):
            return None
        try:
            text = str(doc[source]) if source in doc else _compile(source).render(doc)
        except jinja2.TemplateError, TypeError, ValueError:
            return None
        return text if all(prompt is None or text.strip() in prompt for prompt, *_ in _generations(sample)) else None


def _generations(sample: Mapping[str, Any]) -> Iterator[tuple[str | None, dict[str, Any], list[str]]]:
    """The prompt, settings and responses of each request that generated text, which is one that has settings."""
    for arguments, responses in zip(sample["arguments"].values(), sample["resps"], strict=False):
        if isinstance(settings := arguments.get("arg_1"), dict):
            yield arguments["arg_0"] if isinstance(arguments["arg_0"], str) else None, settings, responses


def _results_beside(path: Path) -> dict[str, Any]:
    """The results file of the run that wrote a sample file has the same time in its name."""
    name = _NAME.fullmatch(path.name)
    beside = sorted(path.parent.glob(f"*_{name['time']}.json")) if name else []
    return next((each for each in map(read_json, beside) if "configs" in each), {})
