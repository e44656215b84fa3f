"""The judge's settings: one definition for Python arguments, flags, harness metadata and the environment."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, field_validator, model_validator

from lmunit_harness.engines.local import Devices
from lmunit_harness.errors import LMUnitError, unknown
from lmunit_harness.redaction import is_secret
from lmunit_harness.schema import Schema
from lmunit_harness.storage import cache_folder

RUN_SETTINGS = ("data", "replay")  # spelled like the judge's, but about a run
_HOSTED = ("openai", "azure")
_HOSTED_DEFAULTS = {"profile": "instruct", "timeout": 120}
_LOCAL_ONLY = (
    "tokenizer",
    "tensor_parallel_size",
    "data_parallel_size",
    "devices",
    "dtype",
    "quantization",
    "max_model_len",
)
_NOT_FOR_ENGINE_ARGS = ("served_model_name", "host", "port", "uds", "config", "logprobs_mode", "torch_dtype")


class Settings(Schema):
    model: str | None = Field(None, description="Hub id or folder (default: ContextualAI/LMUnit-qwen2.5-72b)")
    engine: Literal["vllm", "transformers", "openai", "azure"] = Field(
        "vllm", description="vllm (default), transformers, openai or azure"
    )
    url: str | None = Field(None, description="a running server", repr=False)
    profile: str = Field("lmunit", description="lmunit (default), instruct for any chat model, or a YAML file")
    tokenizer: str | None = Field(None, description="Hub id or folder (default: the model's)")
    tensor_parallel_size: int | None = Field(None, ge=1, description="GPUs for each replica (default: what fits)")
    data_parallel_size: int | None = Field(None, ge=1, description="replicas (default: what fits)")
    devices: Devices | None = Field(None, description="nvidia-smi indexes such as 4,5,6,7, or cpu, or mps")
    dtype: Literal["bfloat16", "float16", "float32"] | None = Field(
        None, description="default: bfloat16 on a GPU that has it, float32 on a CPU"
    )
    revision: str | None = Field(None, description="the model's Hub revision; with a URL, vouches for the server")
    quantization: str | None = Field(None, description="for vLLM, such as fp8")
    max_model_len: int | None = Field(None, ge=2, description="longer cases are unscored (default: what fits)")
    engine_args: dict[str, Any] = Field({}, description="further engine options, as a JSON object", repr=False)
    cache: str | None = Field(None, description="the verdict cache's file, or off")
    max_unscored: float = Field(0.01, ge=0, le=1, description="the share of a task's cases that may fail (0.01)")
    text_only: bool = Field(False, description="true to score a hosted model that gives no log-probabilities")
    concurrency: int = Field(32, ge=1, le=1000, description="requests to a hosted judge at one time (32)")
    timeout: float = Field(
        1800, gt=0, description="seconds of silence after which a judge is taken for hung (1800; hosted: 120)"
    )

    @classmethod
    def resolve(cls, explicit: Mapping[str, Any]) -> Self:
        """The explicit settings, over those in the environment."""
        for name in explicit:
            if name not in cls.model_fields:
                raise _unknown_setting(name, "")
        given = {name: value for name, value in explicit.items() if value is not None}
        inherited = {name: value for name, value in _from_environment().items() if name in cls.model_fields}
        if given.get("engine") == "transformers":
            inherited.pop("url", None)
        values = inherited | given
        return cls.parse((_HOSTED_DEFAULTS if values.get("engine") in _HOSTED else {}) | values, "Judge settings")

    @property
    def is_hosted(self) -> bool:
        return self.engine in _HOSTED

    @property
    def cache_path(self) -> Path | None:
        if self.cache == "off":
            return None
        path = Path(self.cache).expanduser() if self.cache else cache_folder()
        return path / "verdicts.sqlite" if not self.cache or path.is_dir() else path

    @field_validator("model", "tokenizer", "profile", "cache", mode="before")
    @classmethod
    def _path_as_text(cls, value: Any) -> Any:
        return "off" if value is False else os.fspath(value) if isinstance(value, Path) else value  # YAML's `off`

    @field_validator("devices", mode="before")
    @classmethod
    def _parse_devices(cls, value: Any) -> Any:
        if value in ("cpu", "mps", None):
            return value
        parts = value if isinstance(value, list | tuple) else str(value).strip("[]").split(",")
        indexes = [str(part).strip().removeprefix("cuda:") for part in parts]
        if not indexes or not all(index.isdecimal() for index in indexes):
            raise ValueError("give GPU indexes such as 4,5,6,7, or cpu, or mps")
        return tuple(map(int, indexes))

    @field_validator("url")
    @classmethod
    def _check_url(cls, url: str | None) -> str | None:
        if url is not None:
            parts = urlsplit(url)
            try:
                valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
            except ValueError:
                valid = False
            if not valid or parts.query or parts.fragment:
                raise ValueError("give a base address such as http://127.0.0.1:8000; a key belongs in LMUNIT_API_KEY")
        return url

    @field_validator("engine_args", mode="before")
    @classmethod
    def _parse_engine_args(cls, value: Any) -> Any:
        try:
            value = json.loads(value) if isinstance(value, str) else value
            arguments = {name.lstrip("-").replace("-", "_"): item for name, item in value.items()}
        except json.JSONDecodeError, AttributeError:
            raise ValueError('give a JSON object such as {"enforce_eager": true}') from None
        if "token" in arguments:
            arguments["hf_token"] = arguments.pop("token")
        for name in arguments:
            if name in cls.model_fields:
                raise ValueError(f"`{name}` is a judge setting of its own")
            if name in _NOT_FOR_ENGINE_ARGS:
                raise ValueError(f"`{name}` is set by lmunit-harness")
            if is_secret(name) and name != "hf_token":
                raise ValueError(f"`{name}` would show in the process list; the judge's key is LMUNIT_API_KEY")
        return arguments

    @model_validator(mode="after")
    def _check_engine(self) -> Self:
        if self.is_hosted:
            if not self.model:
                raise ValueError(f"the {self.engine} engine needs `model` (for Azure, the deployment's name)")
            for name in _LOCAL_ONLY:
                if getattr(self, name) is not None:
                    raise ValueError(f"`{name}` does not apply to a hosted judge")
        elif self.text_only:
            raise ValueError("`text_only` is for the openai and azure engines")
        elif self.engine == "transformers":
            for name in ("url", "quantization", "tensor_parallel_size", "data_parallel_size"):
                if getattr(self, name) not in (None, 1):
                    raise ValueError(f"`{name}` needs the vllm engine")
        elif self.devices == "mps":
            raise ValueError("devices=mps needs the transformers engine")
        return self


def prefixed(values: Mapping[str, Any], prefix: str = "lmunit_") -> dict[str, Any]:
    """The judge and run settings among `values`, without their prefix. A name that is neither is an error."""
    found = {
        name.removeprefix(prefix).lower(): value
        for name, value in values.items()
        if str(name).startswith(prefix) and name != "LMUNIT_API_KEY" and value not in (None, "")
    }
    for name in found:
        if name not in Settings.model_fields and name not in RUN_SETTINGS:
            raise _unknown_setting(name, prefix)
    return found


def run_folder(name: str, explicit: str | Path | None = None) -> Path | None:
    """The folder that a run setting names, explicitly or in the environment."""
    if not (value := explicit or _from_environment().get(name)):
        return None
    if not (folder := Path(value).expanduser()).is_dir():
        raise LMUnitError(f"The {name} folder {folder} does not exist.")
    return folder


def api_key() -> str | None:
    return os.environ.get("LMUNIT_API_KEY", "").strip() or None


def _from_environment() -> dict[str, Any]:
    return prefixed(os.environ, "LMUNIT_")


def _unknown_setting(name: str, prefix: str) -> LMUnitError:
    if is_secret(name):
        return LMUnitError("The judge's key comes from the environment only: set LMUNIT_API_KEY.")
    known = [*Settings.model_fields, *(RUN_SETTINGS if prefix else ())]
    return unknown("setting", name, known, lambda each: prefix + (each.upper() if prefix.isupper() else each))
