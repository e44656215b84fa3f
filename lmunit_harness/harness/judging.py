"""One task's way through a run: checked before generation, then saved and judged together with the others."""

import os
import weakref
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from lmunit_harness.analysis.summary import too_many_unscored
from lmunit_harness.benchmarks import Doc
from lmunit_harness.errors import LMUnitError, tell
from lmunit_harness.harness import generations, session
from lmunit_harness.harness.generations import Generation
from lmunit_harness.harness.results import Results
from lmunit_harness.harness.spec import Spec
from lmunit_harness.judge.case import Case, Verdict
from lmunit_harness.judge.judge import Judge
from lmunit_harness.judge.settings import RUN_SETTINGS, Settings, prefixed, run_folder
from lmunit_harness.redaction import redact
from lmunit_harness.storage import digest, journal_path

# Tasks that have built their requests and await their verdicts. Weak, so that an abandoned run holds no memory.
_waiting: weakref.WeakValueDictionary[str, Judging] = weakref.WeakValueDictionary()
_REPEAT = "Put the cause right and repeat the run. Verdicts that reached the cache are not judged again."


class Judging:
    def __init__(self, spec: Spec, metadata: Mapping[str, Any]) -> None:
        self.spec = spec
        self.enabled = True  # False under --predict_only
        self.settings = prefixed(metadata)
        self.data, self.replay = (run_folder(name, self.settings.pop(name, None)) for name in RUN_SETTINGS)
        Settings.resolve(self.settings)
        self.optional = False  # whether the task may turn out to generate nothing
        self.results: Results | None = None
        self._model = next((str(metadata[key]) for key in generations.MODEL_KEYS if key in metadata), None)

    def prepare(self, task: Any, all_docs: Iterable[Doc], lm: Any, rank: int, world_size: int) -> None:
        """Finds out now whatever would fail after generation. With several ranks, `all_docs` holds those of all."""
        self.name: str = task.task_name
        self.instances: list[Any] = task.instances
        self._lm, self._rank = lm, rank
        self._about = redact({"model": self._model, "generation_kwargs": task.config.generation_kwargs})
        self._folder = self.replay or session.current().folder(world_size)
        if self.spec.published:
            for instance in self.instances:
                instance.resps = [""]
        elif self.replay:
            self._restore(self.replay)
        asked = [instance for instance in self.instances if instance.request_type == "generate_until"]
        self.enabled &= bool(asked) or not self.optional
        if self.enabled:
            self.cases = {instance.doc_id: self._cases(task, instance.doc, instance.doc_id) for instance in asked}
            per_doc = [self._cases(task, doc, n) for n, doc in enumerate(all_docs)]
            all_cases = [case for cases in per_doc or self.cases.values() for case in cases]
            if not all_cases:
                raise LMUnitError("it has no generation to which a unit test applies.")
            self.judge = session.current().judge(self.settings)
            self.judge.profile.check_thresholds(all_cases)
            self._check_judge(max(world_size, int(os.environ.get("WORLD_SIZE", "1"))))
            advice = _REPEAT if self.spec.published else session.current().how_to_continue(self._folder)
            self.results = Results(self.name, self.spec, all_cases, self.judge.settings, advice, self._about["model"])
        _waiting[self.name] = self

    def finish(self) -> None:
        """The first task to get here saves every task's generations, then has them all judged together."""
        if _waiting.get(self.name) is not self:
            return
        run = [each for each in _waiting.values() if all(instance.resps for instance in each.instances)]
        _waiting.clear()
        session.current().release_folder()
        by_judge: dict[Judge, dict[Results, dict[int, list[Case]]]] = defaultdict(dict)
        for each in run:
            generated = None if each.spec.published else each._save()
            if each.results:
                cases = each.cases if generated is None else each._with_answers(generated, each.results)
                by_judge[each.judge][each.results] = cases
        if not (self.replay or session.current().driver_folder) and self._folder.exists():
            tell(f"the generations are saved in {self._folder}")
        for judge, tasks in by_judge.items():
            _judge_together(judge, tasks, journal_path([str(self._folder.resolve()), self._rank]))

    def _cases(self, task: Any, doc: Doc, doc_id: int) -> list[Case]:
        def target() -> object:
            value = task.doc_to_target(doc)
            is_choice = isinstance(value, int) and task.config.doc_to_choice is not None
            return task.doc_to_choice(doc)[value] if is_choice else value

        try:
            return self.spec.cases(doc, lambda: task.doc_to_text(doc), target)
        except LMUnitError as error:
            raise LMUnitError(f"doc {doc_id}: {error}") from None

    def _check_judge(self, ranks: int) -> None:
        if ranks > 1 and not (self.judge.settings.url or self.judge.settings.is_hosted):
            raise LMUnitError(
                f"{ranks} ranks would each start a judge. Start one with `lmunit-harness serve` and set LMUNIT_URL, or"
                " launch `lmunit-harness run` in place of `lm_eval`."
            )
        if not self.replay:  # a replay has no generation to waste, and may need nothing but the cache
            self.judge.check()

    def _restore(self, folder: Path) -> None:
        saved = generations.restore(folder, self.name, self.instances)
        for name, now in self._about.items():
            if now is not None and saved[name] is not None and digest(now) != digest(saved[name]):
                raise LMUnitError(f"the generations in {folder} have {name} {saved[name]}, and this run has {now}.")
        self._about["model"] = saved["model"]

    def _save(self) -> list[Generation]:
        generated = [Generation.of(instance, self._lm) for instance in self.instances]
        self._lm = None
        if not (self.replay or session.current().driver_folder):
            try:
                generations.save(self._folder, self.name, self._rank, self._about, generated)
            except LMUnitError as error:  # stopping now would lose them for certain
                tell(f"{error} Judging goes on, but a failure could not be continued.")
        return generated

    def _with_answers(self, generated: Sequence[Generation], results: Results) -> dict[int, list[Case]]:
        answers: dict[int, list[str | None]] = defaultdict(list)
        for instance, generation in zip(self.instances, generated, strict=True):
            answers[instance.doc_id] += generation.answers
        results.count_empty(answers)
        return {
            doc_id: [replace(case, response=answer or "") for answer in answers[doc_id] for case in cases]
            for doc_id, cases in self.cases.items()
        }


def _judge_together(judge: Judge, tasks: Mapping[Results, Mapping[int, list[Case]]], journal: Path) -> None:
    groups = [cases for per_doc in tasks.values() for cases in per_doc.values()]
    session.current().make_room_for(judge)
    failure = None
    try:
        judged = iter(judge.score_groups(groups, journal=journal, explain=session.current().explain))
    except LMUnitError as error:
        failure, reason = str(error), str(error).splitlines()[0]
        judged = (
            [Verdict(case, judge.profile.threshold_for(case), error=reason) for case in cases] for cases in groups
        )
    complete = not failure
    for results, per_doc in tasks.items():
        verdicts = {doc_id: next(judged) for doc_id in per_doc}
        results.receive(verdicts, failure, None if failure else judge.signature(results.cases))
        complete &= not too_many_unscored(chain.from_iterable(verdicts.values()), judge.settings.max_unscored)
    if complete:
        journal.unlink(missing_ok=True)
