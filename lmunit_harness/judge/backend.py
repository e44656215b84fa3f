"""From settings to an identity and, only when asked, a running engine."""

from contextlib import ExitStack, closing
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from lmunit_harness.engines import Engine
from lmunit_harness.engines.checkpoint import DEFAULT_MODEL, Checkpoint
from lmunit_harness.engines.http import Connection
from lmunit_harness.engines.identity import UNVERIFIED, Identity, hash_arguments
from lmunit_harness.engines.local import LocalModel
from lmunit_harness.engines.vllm import Served, VllmEngine, find_served
from lmunit_harness.engines.vllm_server import VllmServer, find_vllm
from lmunit_harness.errors import LMUnitError, tell
from lmunit_harness.judge.profile import Profile
from lmunit_harness.judge.reader import PROBES, Reader
from lmunit_harness.judge.settings import Settings, api_key
from lmunit_harness.judge.tokenizer import ChatTokenizer

if TYPE_CHECKING:
    from lmunit_harness.judge.hosted import HostedBackend

_LARGEST_BLOCK = 64
_TOKENIZER_CHECK = 'Query: Is 12.5% naïve?\n\nResponse: {"score": 4} 你好 🙂\n\n\tdef f(x):  return x'


def backend_for(settings: Settings, profile: Profile) -> LocalBackend | RemoteBackend | HostedBackend:
    if settings.is_hosted:
        from lmunit_harness.judge.hosted import HostedBackend  # the SDK takes half a second to import

        return HostedBackend(settings, profile)
    return RemoteBackend(settings, profile, settings.url) if settings.url else LocalBackend(settings, profile)


def local_model(settings: Settings) -> LocalModel:
    return LocalModel(
        checkpoint=Checkpoint(settings.model or DEFAULT_MODEL, settings.revision, settings.engine_args.get("hf_token")),
        engine=settings.engine,
        requested_dtype=settings.dtype,
        quantization=settings.quantization,
        max_model_len=settings.max_model_len,
        devices=settings.devices,
        tensor_parallel_size=settings.tensor_parallel_size,
        data_parallel_size=settings.data_parallel_size,
        engine_args=settings.engine_args,
    )


class LocalBackend:
    """A judge that we load, as a child vLLM server or in this process."""

    def __init__(self, settings: Settings, profile: Profile) -> None:
        self._settings, self._profile = settings, profile
        self._model = local_model(settings)

    @cached_property
    def identity(self) -> Identity:
        return _with_tokenizer(self._model.identity, self._settings)

    @cached_property
    def tokenizer(self) -> ChatTokenizer:
        return _load_tokenizer(self._settings, self._model.checkpoint.source, self._model.checkpoint.commit)

    def check(self) -> None:
        self._check_machine()
        self.tokenizer.encode_chats([self._profile.render(PROBES[0])])

    def _check_machine(self) -> None:
        self._model.placement()
        if self._settings.engine == "vllm":
            find_vllm()
        self._model.checkpoint.check_download()

    def start(self, stack: ExitStack) -> Reader:
        return Reader(self._load(stack), self.tokenizer, self._profile)

    def _load(self, stack: ExitStack) -> Engine:
        self._check_machine()
        tell(f"loading the judge {self.identity.model} with {self._settings.engine} in {self._model.dtype}")
        if self._settings.engine == "transformers":
            from lmunit_harness.engines.transformers_loading import load_engine

            return stack.enter_context(closing(load_engine(self._model)))
        server = stack.enter_context(closing(VllmServer(self._model)))
        tell(f"vLLM's log is {server.log}")
        _ = self.tokenizer  # loads while the server does
        server.wait_until_ready(self._settings.timeout)
        connection = stack.enter_context(closing(Connection(server.url, socket=server.socket, log=server.log_tail)))
        served = find_served(connection)
        # vLLM 0.26 fits the length to a GPU's cache with one block too many, and then never admits such a prompt.
        margin = _LARGEST_BLOCK if self._model.device_type == "cuda" and not self._settings.max_model_len else 0
        return VllmEngine(connection, served, self._settings.timeout, served.max_model_len - margin)


class RemoteBackend:
    """A vLLM server that is already running."""

    def __init__(self, settings: Settings, profile: Profile, url: str) -> None:
        self._settings, self._profile = settings, profile
        self._url = url

    @cached_property
    def identity(self) -> Identity:
        settings, served = self._settings, self._served
        if served.identity is None:
            claimed = Identity(
                engine="vllm",
                model=Path(served.root).name if Path(served.root).is_absolute() else served.root,
                revision=settings.revision or UNVERIFIED,
                dtype=settings.dtype or "unknown",
                quantization=settings.quantization or "",
                engine_args=hash_arguments(settings.engine_args),
            )
            return _with_tokenizer(claimed, settings)
        for name in ("dtype", "quantization", "revision"):
            asked, actual = getattr(settings, name), getattr(served.identity, name)
            if name == "revision" and asked and asked != actual and not Path(served.root).is_absolute():
                asked = Checkpoint(served.root, asked).revision
            if asked and asked != actual:
                raise LMUnitError(f"The server's {name} is {actual or 'none'}, not {asked}. Leave `{name}` unset.")
        return _with_tokenizer(served.identity, settings)

    @cached_property
    def tokenizer(self) -> ChatTokenizer:
        served = self._served
        # The user's `revision` for another's server may be any label, so it is not taken for a Hub revision.
        return _load_tokenizer(self._settings, served.root, served.identity.revision if served.identity else None)

    def check(self) -> None:
        with ExitStack() as stack:
            self.start(stack)

    def start(self, stack: ExitStack) -> Reader:
        settings = self._settings
        connection = stack.enter_context(self._connect())
        engine = VllmEngine(
            connection, self._served, settings.timeout, settings.max_model_len, settings.data_parallel_size
        )
        sample = self.tokenizer.render((("user", _TOKENIZER_CHECK),))
        if engine.tokenize(sample) != self.tokenizer.encode(sample):
            raise connection.error(f"tokenizes differently from {settings.tokenizer or 'ours'}. Set `tokenizer`.")
        return Reader(engine, self.tokenizer, self._profile)

    @cached_property
    def _served(self) -> Served:
        with self._connect() as connection:
            return find_served(connection, self._settings.model)

    def _connect(self) -> closing[Connection]:
        return closing(Connection(self._url, api_key()))


def _with_tokenizer(identity: Identity, settings: Settings) -> Identity:
    if not settings.tokenizer:
        return identity
    other = Checkpoint(settings.tokenizer, token=settings.engine_args.get("hf_token"))
    if (other.label, other.revision) == (identity.model, identity.revision):
        return identity
    return replace(identity, tokenizer=f"{other.label}@{other.revision[:12]}")


def _load_tokenizer(settings: Settings, source: str, revision: str | None) -> ChatTokenizer:
    token = settings.engine_args.get("hf_token")
    if settings.tokenizer:
        other = Checkpoint(settings.tokenizer, token=token)
        source, revision = other.source, other.commit
    trusted = bool(settings.engine_args.get("trust_remote_code"))
    return ChatTokenizer(source, revision=revision, token=token, trust_remote_code=trusted)
