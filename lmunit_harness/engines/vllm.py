"""The client for a vLLM server, whether ours or the user's."""

import sys
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import Any

from lmunit_harness.engines import Tokens
from lmunit_harness.engines.http import Connection
from lmunit_harness.engines.identity import REPLICAS_PREFIX, Identity
from lmunit_harness.engines.packing import shared_length
from lmunit_harness.errors import unknown

_BATCH_TOKENS = 8_192  # not counting shared prefixes
_BATCH_PROMPTS = 128
_RELATED_TOKENS = 16  # the smallest block that vLLM shares
_REQUESTS_PER_REPLICA = 6  # enough that the server's queue is never empty
_QUICK_TIMEOUT = 30


@dataclass(frozen=True, slots=True)
class Served:
    """A model as /v1/models describes it."""

    name: str
    root: str  # the Hub id or folder that the server loaded
    max_model_len: int
    identity: Identity | None  # known when lmunit-harness started the server
    replicas: int  # likewise; otherwise taken for 1


def find_served(connection: Connection, wanted: str | None = None) -> Served:
    reply = connection.submit("/v1/models", timeout=_QUICK_TIMEOUT).result()
    with _expected_reply(connection):
        cards = reply["data"]
        if wanted:
            named = [card for card in cards if card["id"] == wanted]
            named = named or [card for card in cards if card.get("root") == wanted]
            if not named:
                names = [card["id"] for card in cards if not card["id"].startswith("lmunit-harness")]
                raise connection.error(f"serves another model. {unknown('model', wanted, names)}")
            cards = named + [card for card in cards if card["root"] == named[0]["root"]]
        if len({card["root"] for card in cards}) > 1:
            raise connection.error(f"serves several models. Set `model` to one of: {[card['id'] for card in cards]}.")
        identity = next(filter(None, (Identity.from_served_name(card["id"]) for card in cards)), None)
        # Asking by the identity's name fails if other weights take the server's place during a run.
        name = identity.served_name() if identity else cards[0]["id"]
        length = cards[0]["max_model_len"] or max(card["max_model_len"] or 0 for card in reply["data"])
        counts = [card["id"].removeprefix(REPLICAS_PREFIX) for card in cards if card["id"].startswith(REPLICAS_PREFIX)]
        return Served(name, cards[0]["root"], length, identity, int(counts[0]) if counts else 1)


class VllmEngine:
    def __init__(
        self,
        connection: Connection,
        served: Served,
        timeout: float,
        max_model_len: int | None = None,
        replicas: int | None = None,
    ) -> None:
        self._connection, self._timeout = connection, timeout
        self._name = served.name
        self._replicas = served.replicas if served.identity else replicas or 1
        self.max_model_len = min(max_model_len or served.max_model_len, served.max_model_len)

    def label_logprobs(self, prompts: Iterable[Tokens], label_ids: Tokens) -> Iterator[dict[int, list[float]]]:
        asked = {"max_tokens": 1, "logprobs": 1, "logprob_token_ids": label_ids, "return_tokens_as_token_ids": True}
        keys = [f"token_id:{label_id}" for label_id in label_ids]
        for choices in self._complete(prompts, asked):
            try:
                tops = {number: choice["logprobs"]["top_logprobs"][0] for number, choice in choices.items()}
                yield {number: [_as_float(top[key]) for key in keys] for number, top in tops.items()}
            except LookupError, TypeError:  # vLLM ignores request fields that it does not know
                raise self._connection.error(
                    "left out the labels' log-probabilities. Use vLLM 0.26 or later."
                ) from None

    def decode(self, prompts: Sequence[Tokens], max_tokens: int) -> list[Tokens]:
        replies: dict[int, Tokens] = {}
        for choices in self._complete(prompts, {"max_tokens": max_tokens, "return_token_ids": True}):
            with _expected_reply(self._connection):
                replies |= {number: list(choice["token_ids"]) for number, choice in choices.items()}
        return [replies[number] for number in range(len(prompts))]

    def tokenize(self, text: str) -> Tokens:
        body = {"model": self._name, "prompt": text, "add_special_tokens": False}
        reply = self._connection.submit("/tokenize", body, timeout=_QUICK_TIMEOUT).result()
        with _expected_reply(self._connection):
            return reply["tokens"]

    def close(self) -> None:
        self._connection.close()

    def _complete(self, prompts: Iterable[Tokens], asked: Mapping[str, Any]) -> Iterator[dict[int, Any]]:
        """Keeps several batches at each replica, and yields the choices of each by prompt number as it returns."""
        body = {"model": self._name, "temperature": 0, "repetition_penalty": 1, **asked}
        batches = _batches(prompts)
        replica = 0
        running: dict[Future[Any], tuple[list[int], int]] = {}
        try:
            while True:
                for batch, carries_on in islice(batches, self._replicas * _REQUESTS_PER_REPLICA - len(running)):
                    load = Counter(rank for _, rank in running.values())
                    replica = replica if carries_on else min(range(self._replicas), key=load.__getitem__)
                    future = self._connection.submit(
                        "/v1/completions",
                        body | {"prompt": list(batch.values())},
                        timeout=None,
                        # Otherwise vLLM deals a batch's prompts out to replicas that have not seen their prefix.
                        headers={"X-data-parallel-rank": str(replica)} if self._replicas > 1 else None,
                    )
                    running[future] = (list(batch), replica)
                if not running:
                    return
                done = self._wait(running)
                for future in sorted(done, key=lambda future: future.exception() is not None):  # keep what succeeded
                    numbers, _ = running.pop(future)
                    with _expected_reply(self._connection):
                        by_index = {choice["index"]: choice for choice in future.result()["choices"]}
                        choices = {number: by_index[index] for index, number in enumerate(numbers)}
                    yield choices
        finally:
            for future in running:
                future.cancel()

    def _wait(self, running: Iterable[Future[Any]]) -> set[Future[Any]]:
        """A shared server may have a long queue. /health soon shows a frozen server, but not a frozen engine in it."""
        deadline = time.monotonic() + self._timeout
        while not (done := wait(running, min(_QUICK_TIMEOUT, self._timeout), FIRST_COMPLETED).done):
            if time.monotonic() >= deadline:
                raise self._connection.error(
                    f"has answered nothing for {self._timeout:g} s. If it is only slow or busy, raise `timeout`."
                )
            self._connection.submit("/health", timeout=4 * _QUICK_TIMEOUT).result()
        return done


def _batches(prompts: Iterable[Tokens]) -> Iterator[tuple[dict[int, Tokens], bool]]:
    """Runs of prompts by number, each with whether it carries on a prefix from the run before.

    A run ends between prompts that share little more than the chat template, unless it has grown very long.
    """
    batch: dict[int, Tokens] = {}
    previous: Tokens = []
    tokens, common, carries_on = 0, sys.maxsize, False
    for number, prompt in enumerate(prompts):
        shared = shared_length(previous, prompt)
        common = min(common, shared) if previous else common
        related = shared >= common + _RELATED_TOKENS
        fullness = max((tokens + len(prompt) - shared) / _BATCH_TOKENS, (len(batch) + 1) / _BATCH_PROMPTS)
        if batch and fullness > (4 if related else 1):
            yield batch, carries_on
            batch, tokens, carries_on = {}, 0, related
        batch[number], previous = prompt, prompt
        tokens += len(prompt) - shared
    if batch:
        yield batch, carries_on


def _as_float(logprob: float | None) -> float:
    return float("nan") if logprob is None else float(logprob)  # JSON has no NaN


@contextmanager
def _expected_reply(connection: Connection) -> Iterator[None]:
    try:
        yield
    except (LookupError, TypeError, AttributeError) as error:
        raise connection.error(f"gave a reply that vLLM 0.26 or later would not ({error!r}).") from None
