"""Either of our engines, through the Python API, with the cache off."""

import re
from contextlib import ExitStack, closing

import httpx
import job

from lmunit_harness import Case, Judge
from lmunit_harness.engines.vllm_server import VllmServer
from lmunit_harness.judge.backend import local_model
from lmunit_harness.judge.settings import Settings


def served_tokens(url):
    metrics = httpx.get(f"{url}/metrics").text
    asked, reused = (
        sum(map(float, re.findall(rf"(?m)^vllm:prefix_cache_{name}_total\{{.*\}} (.+)$", metrics)))
        for name in ("queries", "hits")
    )
    return int(asked - reused)


task = job.read()
settings = {"model": task["judge"], "dtype": task["dtype"], "engine": task["engine"], "cache": "off"}
with ExitStack() as stack:
    if task["engine"] == "vllm":  # on a port, so that its metrics can be read
        server = stack.enter_context(
            closing(VllmServer(local_model(Settings.resolve(settings)), ("127.0.0.1", task["port"])))
        )
        server.wait_until_ready(timeout=600)
        settings["url"], tokens = server.url, lambda: served_tokens(server.url)
    else:
        tokens = job.count_embedded_tokens()
    judge = stack.enter_context(Judge(**settings))
    fields = ("query", "response", "unit_test", "rubric", "reference")
    job.run(lambda cases: [v.score for v in judge.score(Case(*map(c.get, fields)) for c in cases)], tokens)
