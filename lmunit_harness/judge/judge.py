"""The judge: prompt, then cache, then engine."""

import json
import sys
import threading
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict, replace
from hashlib import sha256
from itertools import chain, islice
from pathlib import Path
from typing import Any, Protocol, Self

from tqdm import tqdm

from lmunit_harness.engines.identity import UNVERIFIED, Identity
from lmunit_harness.errors import LMUnitError, tell
from lmunit_harness.judge.backend import backend_for
from lmunit_harness.judge.cache import Cache
from lmunit_harness.judge.case import Case, Verdict
from lmunit_harness.judge.labels import Reading
from lmunit_harness.judge.profile import Messages, Profile
from lmunit_harness.judge.rationale import find_rationale
from lmunit_harness.judge.settings import Settings
from lmunit_harness.judge.signature import PROTOCOL, signature
from lmunit_harness.storage import digest


class Reader(Protocol):
    """What a started backend does, whichever engine is behind it."""

    def read(self, chats: Sequence[Messages]) -> Generator[dict[int, Reading]]: ...

    def write(self, chats: Sequence[Messages]) -> list[str]: ...


class Judge:
    """Scores cases. Takes the settings in `Settings`, over the LMUNIT_* environment variables.

    The model is loaded when a case first misses the cache, and stays loaded until `close`.
    """

    def __init__(self, **settings: Any) -> None:
        self.settings = Settings.resolve(settings)
        self.profile = Profile.load(self.settings.profile)
        self._running = ExitStack()
        self._turn = threading.Lock()
        self.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Unloads the model. A later `score` looks at the weights afresh, and loads them again."""
        self._running.close()
        self._reader: Reader | None = None
        self._backend = backend_for(self.settings, self.profile)

    @property
    def identity(self) -> Identity:
        return self._backend.identity

    def check(self) -> None:
        """Fails now for whatever would fail later and can be known without loading or downloading weights."""
        self._backend.check()
        self._cache(None).check_writable()

    def score(self, cases: Iterable[Case], *, journal: Path | None = None, explain: int = 0) -> list[Verdict]:
        """One verdict per case, in order. A case that cannot be scored has `score=None` and an `error`.

        `journal` is a file that keeps verdicts for continuing one job, when the cache is off or the server is not
        vouched for. The caller removes it when the job is done. The `explain` lowest cases get a rationale.
        """
        with self._turn:  # threads take turns, so that they load one model and share its cache
            return self._score(listed, journal, explain) if (listed := list(cases)) else []

    def _score(self, cases: list[Case], journal: Path | None, explain: int) -> list[Verdict]:
        self.profile.check_thresholds(cases)
        if self._reader is None and not self.settings.is_hosted:
            self.close()  # the weights in a folder may have changed since they were last looked at
        prefix = digest([PROTOCOL, asdict(self.identity), self.profile.digest])
        chats: dict[str, Messages] = {}
        keys = []
        for case in cases:
            for variant in (case, *_baseline_cases(case)):
                chat = self.profile.render(variant)
                keys.append(sha256(json.dumps([prefix, chat]).encode()).hexdigest())
                chats[keys[-1]] = chat
        cache = self._cache(journal)
        readings: dict[str, Reading] = dict(cache.get(chats))
        if missing := {key: chat for key, chat in chats.items() if key not in readings}:
            cache.check_writable()
            with self._closing_on_failure():
                readings |= self._read(missing, cache)
        in_order = (readings[key] for key in keys)
        verdicts = [self._verdict(case, in_order) for case in cases]
        return self._explained(verdicts, explain) if explain else verdicts

    def score_groups(self, groups: Sequence[Sequence[Case]], **options: Any) -> list[list[Verdict]]:
        """As `score`, for several lists of cases that go to the judge as one stream."""
        verdicts = iter(self.score(chain.from_iterable(groups), **options))
        return [list(islice(verdicts, len(group))) for group in groups]

    def signature(self, cases: Iterable[Case]) -> str:
        return signature(self.identity, self.profile, cases)

    def _cache(self, journal: Path | None) -> Cache:
        lasting = self.settings.cache_path if self.identity.revision != UNVERIFIED else None
        return Cache(lasting or journal)

    def _start(self) -> Reader:
        if self._reader is None:
            self._reader = self._backend.start(self._running)
        return self._reader

    def _read(self, chats: Mapping[str, Messages], cache: Cache) -> dict[str, Reading]:
        reader = self._start()
        keys = sorted(chats, key=chats.__getitem__)
        sizes = [sum(len(content) for _, content in chats[key]) for key in keys]
        readings: dict[str, Reading] = {}
        with _progress_bar(sum(sizes)) as bar, closing(reader.read([chats[key] for key in keys])) as batches:
            for batch in batches:
                cache.put({keys[index]: reading for index, reading in batch.items() if not isinstance(reading, str)})
                readings |= {keys[index]: reading for index, reading in batch.items()}
                bar.set_description_str(f"Judging {len(readings)}/{len(keys)} cases", refresh=False)
                bar.update(sum(sizes[index] for index in batch))
        return readings

    def _explained(self, verdicts: list[Verdict], count: int) -> list[Verdict]:
        """The scores stay as they are, whatever the judge writes now, and also if it fails."""
        scored = [(verdict.score, index) for index, verdict in enumerate(verdicts) if verdict.score is not None]
        lowest = [index for _, index in sorted(scored)[:count]]
        backend = self._backend
        try:
            with self._closing_on_failure():
                answers = self._start().write([self.profile.render(verdicts[n].case, explain=True) for n in lowest])
        except LMUnitError as error:
            self._backend = backend  # it knows the identity for the signature, which a failed server cannot repeat
            tell(f"the scores are complete, but the judge could not explain any: {error}")
            return verdicts
        rationales = {n: find_rationale(answer, self.profile) for n, answer in zip(lowest, answers, strict=True)}
        if missing := list(rationales.values()).count(""):
            tell(f"asked to explain {len(lowest)} cases, the judge gave no rationale for {missing}")
        return [replace(verdict, rationale=rationales.get(index)) for index, verdict in enumerate(verdicts)]

    def _verdict(self, case: Case, readings: Iterator[Reading]) -> Verdict:
        reading = next(readings)
        baselines = tuple(self._verdict(other, readings) for other in _baseline_cases(case))
        threshold = self.profile.threshold_for(case)
        if isinstance(reading, str):
            return Verdict(case, threshold, error=reading, baselines=baselines)
        score = sum(self.profile.labels[label] * probability for label, probability in reading.items())
        # Rounding keeps a score that is exactly the threshold from falling a last binary digit short of it.
        return Verdict(case, threshold, round(score, 12), dict(reading), baselines=baselines)

    @contextmanager
    def _closing_on_failure(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            self.close()
            raise


def _baseline_cases(case: Case) -> list[Case]:
    return [replace(case, response=response, baselines=()) for response in case.baselines]


def _progress_bar(characters: int) -> tqdm[Any]:
    """Counts characters, since cases differ too much in length for their number to predict the time left."""
    return tqdm(
        total=characters,
        desc="Judging",
        bar_format="{desc}: {percentage:3.0f}%|{bar}| {elapsed} elapsed, {remaining} left",
        smoothing=0.05,
        delay=0.5,
        mininterval=0.2 if sys.stderr.isatty() else 10,
    )
