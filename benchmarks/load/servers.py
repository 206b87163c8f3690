"""The servers of the gateway benchmark. Each starts when a case first needs it."""

import json
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.load import processes
from benchmarks.load.processes import Server
from benchmarks.load.wrk import KEY
from modi.pool_file import STARTER_POOL

WORKERS: dict[str, dict[str, Any]] = {
    "instant": {},
    "slow": {"wait_s": 0.2},
    "long": {"options": ("--tokens", 200)},
    "long with logprobs": {"options": ("--tokens", 200, "--logprobs")},
}


class Trained(NamedTuple):
    pool: dict[str, Any]  # a pool file with a router
    records: Path
    new_prompts: list[str]  # of the records that it did not learn from


class Servers:
    def __init__(self, stack: ExitStack, trained: Trained | None = None) -> None:
        self._stack, self.trained = stack, trained
        self._running: dict[Hashable, Server] = {}

    def worker(self, kind: str) -> Server:
        return self._once(kind, lambda: processes.worker(**WORKERS[kind]))

    def modi(self, worker: str, checkout: Path | None, routed: bool = False) -> Server:
        """With `routed`, it has the router that was given, or else that of its own starter pool."""
        url = f"{self.worker(worker).url}/v1"
        pool: dict[str, Any] = {"models": processes.three_models(url)}
        if routed and (trained := self.trained):
            start = partial(processes.worker, options=[trained.records], module="recorded_worker")
            url = f"{self._once('recorded', start).url}/v1"
            pool = trained.pool | {"models": [each | {"url": url} for each in trained.pool["models"]]}
        elif routed:
            router = (checkout / "app/modi/starter" if checkout else STARTER_POOL.parent) / "router"
            names = json.loads((router / "manifest.json").read_bytes())["models"]
            pool = {"models": processes.three_models(url, names=names), "router": str(router)}
        pool["api_keys"] = [{"name": "benchmark", "key": KEY}]
        return self._once((worker, checkout, routed), lambda: processes.modi(pool, checkout))

    def litellm(self, program: str) -> Server:
        """It has a model for each of the first two workers, under that worker's name."""
        common = {"model": "hosted_vllm/any", "api_key": "none"}
        models = [
            {"model_name": kind, "litellm_params": {**common, "api_base": f"{self.worker(kind).url}/v1"}}
            for kind in ("instant", "slow")
        ]

        def start() -> AbstractContextManager[Server]:
            settings = {"model_list": models, "general_settings": {"master_key": KEY}}
            path, port = self._stack.enter_context(processes.yaml_file(settings)), processes.free_port()
            command = [program, "--config", path, "--host", "127.0.0.1", "--port", port]
            env = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_TELEMETRY_DISABLED": "true"}
            return processes.running(command, port, "/health/liveliness", env)

        return self._once(program, start)

    def _once(self, name: Hashable, start: Callable[[], AbstractContextManager[Server]]) -> Server:
        if name not in self._running:
            self._running[name] = self._stack.enter_context(start())
        return self._running[name]
