"""Chat completions from OpenAI, Azure OpenAI or a compatible server, through the official SDK."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import httpx
import openai

from lmunit_harness.engines.loop import Loop
from lmunit_harness.errors import LMUnitError
from lmunit_harness.redaction import MASK, redact

Chat = Sequence[tuple[str, str]]
_OPENAI = "https://api.openai.com/v1"
_AZURE_HOSTS = (".openai.azure.com", ".cognitiveservices.azure.com", ".services.ai.azure.com")
_AZURE_API_VERSION = "2024-10-21"
_RETRIES = 5
# Refusals that concern one case. Any other 400 would meet every case, and stops the run.
_ABOUT_THE_CASE = re.compile(r"context[_ ](length|size|window)|content_filter|maximum (model )?length", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Reply:
    text: str = ""
    tokens: list[tuple[str, list[tuple[str, float]]]] | None = None  # each with the likeliest in its place
    cut_short: bool = False
    refusal: str | None = None  # why the server would not take this case


@dataclass(frozen=True)
class Endpoint:
    engine: str
    url: str
    is_providers: bool  # whether it is the provider's own address
    key: str | None = field(repr=False)

    @classmethod
    def find(cls, engine: str, url: str | None, key: str | None) -> Endpoint:
        """`key` is ours. The provider's usual variable is read only for the provider's own address."""
        url = url or os.environ.get("OPENAI_BASE_URL" if engine == "openai" else "AZURE_OPENAI_ENDPOINT")
        url = url or (_OPENAI if engine == "openai" else None)
        if not url:
            raise LMUnitError("The azure engine needs `url` or AZURE_OPENAI_ENDPOINT: https://NAME.openai.azure.com.")
        try:
            address = httpx.URL(url)
        except httpx.InvalidURL:
            raise LMUnitError(f"The {engine} engine's address, in `url` or the environment, is not a URL.") from None
        if address.userinfo or address.query:
            raise LMUnitError("A hosted judge's key belongs in LMUNIT_API_KEY, not in its URL.")
        own_host = address.host == "api.openai.com" if engine == "openai" else address.host.endswith(_AZURE_HOSTS)
        is_providers = own_host and address.scheme == "https"
        variable = "OPENAI_API_KEY" if engine == "openai" else "AZURE_OPENAI_API_KEY"
        if is_providers and not (key := key or os.environ.get(variable)):
            raise LMUnitError(f"Set {variable} or LMUNIT_API_KEY to your key.")
        base = url.rstrip("/")
        return cls(engine, f"{base}/v1" if engine == "openai" and address.path == "/" else base, is_providers, key)

    def client(self, timeout: float) -> openai.AsyncOpenAI:
        """The SDK adds credentials from the environment by itself, so each request's are set here, last of all."""
        header = "Authorization" if self.engine == "openai" else "api-key"

        async def set_credentials(request: Any) -> None:
            for name in list(request.headers):
                if not self.is_providers and name.lower().startswith(("authorization", "api-key", "openai-")):
                    del request.headers[name]
            if self.key:
                request.headers[header] = f"Bearer {self.key}" if self.engine == "openai" else self.key

        http = openai.DefaultAsyncHttpxClient(event_hooks={"request": [set_credentials]}, follow_redirects=False)
        common: dict[str, Any] = {"api_key": self.key or "none", "timeout": timeout, "max_retries": _RETRIES}
        if self.engine == "openai":
            return openai.AsyncOpenAI(base_url=self.url, http_client=http, **common)
        version = os.environ.get("OPENAI_API_VERSION", _AZURE_API_VERSION)
        return openai.AsyncAzureOpenAI(azure_endpoint=self.url, api_version=version, http_client=http, **common)


class ChatEngine:
    def __init__(self, endpoint: Endpoint, body: Mapping[str, Any], concurrency: int, timeout: float) -> None:
        """`body` is what every request holds besides its messages."""
        self.model: str | None = None  # as the replies name it
        self.usage: Counter[str] = Counter()
        self._endpoint, self._body, self._concurrency = endpoint, body, concurrency
        self._client = endpoint.client(timeout)
        self._loop = Loop(self._client)

    def complete(self, chats: Iterable[Chat]) -> Iterator[dict[int, Reply]]:
        """Replies by the chat's position, as they arrive."""
        waiting = enumerate(chats)
        running: dict[Future[Reply], int] = {}
        try:
            while True:
                for number, chat in islice(waiting, self._concurrency - len(running)):
                    running[self._loop.start(self._ask, chat)] = number
                if not running:
                    return
                done, _ = wait(running, return_when=FIRST_COMPLETED)
                yield {running.pop(future): future.result() for future in done if not future.exception()}
                for future in done:
                    future.result()
        finally:
            for future in running:
                future.cancel()

    def close(self) -> None:
        self._loop.close()

    async def _ask(self, chat: Chat) -> Reply:
        messages: Any = [{"role": role, "content": content} for role, content in chat]
        try:
            raw = await self._client.chat.completions.with_raw_response.create(
                model=self._body["model"], messages=messages, extra_body=self._body
            )
            self.usage["requests"] += 1
            return self._read(raw.http_response.json())
        except openai.APIStatusError as error:
            said = " ".join(error.response.text.split())
            if error.status_code in (400, 413) and _ABOUT_THE_CASE.search(said):
                return Reply(refusal=self._masked(said))
            hints = {401: " Check LMUNIT_API_KEY.", 400: " If it offers no log-probabilities, set text_only=true."}
            hint = hints.get(error.status_code, "") if error.status_code != 400 or "logprobs" in said else ""
            raise self._error(f"answered {error.status_code}: {self._masked(said)[:400]}{hint}") from None
        except openai.APIConnectionError as error:
            raise self._error(f"does not answer ({error.message}) Check the address, and `timeout`.") from None
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise self._error(f"gave a reply that is not a chat completion ({error!r}).") from None

    def _read(self, reply: Mapping[str, Any]) -> Reply:
        choice, used = reply["choices"][0], reply.get("usage") or {}
        self.usage.update({kind: used.get(f"{kind}_tokens") or 0 for kind in ("prompt", "completion")})
        self.model = self.model or reply["model"]
        if reply["model"] != self.model:
            raise self._error(f"changed from {self.model} to {reply['model']} during the run. Name one version.")
        tokens = [
            (each["token"], [(other["token"], float(other["logprob"])) for other in each["top_logprobs"]])
            for each in (choice.get("logprobs") or {}).get("content") or []
        ]
        return Reply(choice["message"].get("content") or "", tokens or None, choice.get("finish_reason") == "length")

    def _masked(self, text: str) -> str:
        return redact(text.replace(self._endpoint.key, MASK) if self._endpoint.key else text)[:600]

    def _error(self, problem: str) -> LMUnitError:
        return LMUnitError(f"The judge at {self._endpoint.url} {self._masked(problem)}")
