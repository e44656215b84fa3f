"""A judge behind a chat API, which cannot continue a lead-in: it writes its answer, and the label is found in that."""

import re
from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing
from functools import cached_property

from lmunit_harness.engines.identity import UNVERIFIED, Identity, hash_arguments
from lmunit_harness.engines.openai import ChatEngine, Endpoint, Reply
from lmunit_harness.errors import LMUnitError, tell
from lmunit_harness.judge.labels import Reading, distribution, find_label, no_score, why_unsendable
from lmunit_harness.judge.profile import Messages, Profile
from lmunit_harness.judge.reader import PROBES
from lmunit_harness.judge.settings import Settings, api_key

_TOP_LOGPROBS = 20  # the most that OpenAI gives


class HostedBackend:
    def __init__(self, settings: Settings, profile: Profile) -> None:
        self._settings, self._profile = settings, profile

    @cached_property
    def identity(self) -> Identity:
        """An alias such as gpt-4o moves between versions, so one short request asks which model answers."""
        settings = self._settings
        with closing(self._connect()) as engine:
            ChatReader(engine, self._profile, settings.text_only).probe()
        return Identity(
            engine=settings.engine,
            model=engine.model or "",
            revision=settings.revision or ("provider" if self._endpoint.is_providers else UNVERIFIED),
            dtype="text-only" if settings.text_only else "logprobs",
            engine_args=hash_arguments(settings.engine_args),
        )

    def check(self) -> None:
        _ = self.identity

    def start(self, stack: ExitStack) -> ChatReader:
        engine = stack.enter_context(closing(self._connect()))
        engine.model = self.identity.model
        used = "used {requests:,} requests, {prompt:,} prompt tokens and {completion:,} completion tokens"
        stack.callback(lambda: tell(f"{engine.model} {used.format_map(engine.usage)}"))
        return ChatReader(engine, self._profile, self._settings.text_only)

    @cached_property
    def _endpoint(self) -> Endpoint:
        return Endpoint.find(self._settings.engine, self._settings.url, api_key())

    def _connect(self) -> ChatEngine:
        settings = self._settings
        # The providers have renamed it, and not every other server has followed.
        limit = "max_completion_tokens" if self._endpoint.is_providers else "max_tokens"
        body = {"model": settings.model, "temperature": 0, limit: self._profile.max_tokens}
        body |= {} if settings.text_only else {"logprobs": True, "top_logprobs": _TOP_LOGPROBS}
        sent = {name: value for name, value in (body | settings.engine_args).items() if value is not None}
        return ChatEngine(self._endpoint, sent, settings.concurrency, settings.timeout)


class ChatReader:
    def __init__(self, engine: ChatEngine, profile: Profile, text_only: bool) -> None:
        self._engine, self._profile, self._text_only = engine, profile, text_only

    def probe(self) -> None:
        """Fails unless the judge scores one of the probe cases."""
        for case in PROBES:
            [reading] = [each for batch in self.read([self._profile.render(case)]) for each in batch.values()]
            if not isinstance(reading, str):
                return
        raise LMUnitError(f"The judge does not answer in the format of profile {self._profile.name}. {reading}")

    def read(self, chats: Sequence[Messages]) -> Generator[dict[int, Reading]]:
        unsendable: dict[int, Reading] = {n: why for n, chat in enumerate(chats) if (why := why_unsendable(chat))}
        sent = [index for index in range(len(chats)) if index not in unsendable]
        yield unsendable
        for batch in self._engine.complete(chats[index] for index in sent):
            yield {sent[number]: self._reading(reply) for number, reply in batch.items()}

    def write(self, chats: Sequence[Messages]) -> list[str]:
        replies = {number: reply.text for batch in self._engine.complete(chats) for number, reply in batch.items()}
        return [replies[number] for number in range(len(chats))]

    def _reading(self, reply: Reply) -> Reading:
        if reply.refusal:
            return f"The server refused the case: {reply.refusal}"
        if self._text_only or not reply.text:
            tokens = [(piece, [(piece, 0.0)]) for piece in re.findall(r"\w+|\W", reply.text)]
        elif reply.tokens and any(likeliest for _, likeliest in reply.tokens):
            tokens = reply.tokens
        else:
            raise LMUnitError("The judge gave no log-probabilities. To score its text alone, set text_only=true.")
        pieces = [piece for piece, _ in tokens]
        position = find_label(self._profile, pieces, reply.cut_short, reply.text)
        if position is None and reply.text.strip() in self._profile.labels and not reply.cut_short:  # a bare label
            position = max((n for n, piece in enumerate(pieces) if piece.strip() == reply.text.strip()), default=None)
        return no_score(reply.text) if position is None else distribution(self._profile, tokens[position][1])
