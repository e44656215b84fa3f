import logging
import os
import shutil
from importlib import metadata
from pathlib import Path

import hypothesis
import pytest

from tests.support import datasets, standin
from tests.support.processes import serve
from tests.support.servers import FaultyVllm, http_server

# These caches stay where they are, while each test gets its own for everything else.
for variable, name in {"HF_HOME": "huggingface", "VLLM_CACHE_ROOT": "vllm"}.items():
    os.environ.setdefault(variable, str(Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / name))
# A lone vLLM worker then runs in its engine's process and starts sooner. Tensor parallelism covers the other way.
os.environ |= {"VLLM_ENABLE_V1_MULTIPROCESSING": "0", "VLLM_CPU_KVCACHE_SPACE": "1"}
for variable in [name for name in os.environ if name.startswith("LMUNIT_")]:
    del os.environ[variable]
hypothesis.settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(hypothesis.HealthCheck)
)
hypothesis.settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--forbid-skips", action="store_true", help="fail a test that would be skipped")
    parser.addoption("--gpu", action="store_true", help="run test_gpu.py; without this, no test sees a GPU")


def pytest_configure(config):
    if not config.getoption("--gpu"):
        os.environ["CUDA_VISIBLE_DEVICES"] = ""


def pytest_ignore_collect(collection_path, config):
    return True if collection_path.name == "test_gpu.py" and not config.getoption("--gpu") else None


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """One worker gets all the tests of the shared server, so that it starts once."""
    for item in items:
        if "server" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("server"))


def pytest_terminal_summary(terminalreporter):
    terminalreporter.write_line(f"with lm-eval {metadata.version('lm-eval')}")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--forbid-skips"):
        report.outcome, report.longrepr = "failed", f"must not be skipped here: {report.longrepr}"
    return report


def pytest_runtest_setup(item):
    if item.get_closest_marker("vllm") and not shutil.which("vllm"):
        pytest.skip("needs the `vllm` command on PATH")


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name: Path(os.environ["XDG_CACHE_HOME"]) / name)
    return tmp_path / "cache" / "lmunit-harness"


@pytest.fixture(autouse=True)
def private_harness_log(monkeypatch):
    """`run` gives the harness a handler on the test's own stderr, which is closed afterwards."""
    monkeypatch.setattr(logging.getLogger("lm_eval"), "handlers", [])


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    return standin.build(tmp_path_factory.mktemp("models") / "standin")


@pytest.fixture(scope="session")
def quoted_checkpoint(tmp_path_factory):
    return standin.build(tmp_path_factory.mktemp("models") / "quoted", standin.QUOTED, seed=1)


@pytest.fixture
def embedded(checkpoint):
    """Settings for the stand-in on the transformers engine."""
    return {"model": checkpoint, "engine": "transformers", "devices": "cpu"}


@pytest.fixture
def judge_in_environment(embedded, monkeypatch):
    for name, value in embedded.items():
        monkeypatch.setenv(f"LMUNIT_{name.upper()}", value)


@pytest.fixture(scope="session")
def small_data(tmp_path_factory):
    return datasets.write(tmp_path_factory.mktemp("data"))


@pytest.fixture(scope="session")
def real_data():
    if not (folder := os.environ.get("TEST_DATA")):
        pytest.skip("needs TEST_DATA, a folder of real benchmark rows")
    return Path(folder)


@pytest.fixture(scope="session")
def server(checkpoint):
    """A real `lmunit-harness serve`: its URL and its process."""
    with serve("--judge-model", checkpoint) as started:
        yield started


@pytest.fixture
def server_url(server):
    return server[0]


@pytest.fixture
def mock_judge(checkpoint, monkeypatch):
    """A server for faults, vouched for and named in the environment. Its `scored` has the prompts that reached it."""
    with http_server(vllm := FaultyVllm(checkpoint)) as url:
        monkeypatch.setenv("LMUNIT_URL", url)
        monkeypatch.setenv("LMUNIT_REVISION", "one")
        yield vllm
