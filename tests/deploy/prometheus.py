"""A real Prometheus on loopback."""

import json
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from functools import cache

import httpx2

from modi.server.run import serve_metrics
from tests.deploy.programs import find
from tests.support.loop import eventually
from tests.support.service import free_port


class Prometheus:
    def __init__(self, client, targets_file, stack):
        self._client, self._targets_file = client, targets_file
        self._addresses = set()
        self._port_of = cache(lambda each: stack.enter_context(serve_metrics(each.registry, "127.0.0.1", 0)))

    def scrape(self, **services):
        """From now on scrape these services, under these instance names. A modi-NAME is its own job."""
        groups = [
            {
                "targets": [f"127.0.0.1:{self._port_of(service)}"],
                "labels": {"instance": name, "job": name if "modi-" in name else "modi"},
            }
            for name, service in services.items()
        ]
        draft = self._targets_file.with_suffix(".draft")
        draft.write_text(json.dumps(groups))
        draft.replace(self._targets_file)
        self._addresses = {group["targets"][0] for group in groups}
        self.catch_up()

    def catch_up(self):
        """Wait until it holds all that the services have counted."""
        since = datetime.now(UTC)

        def has_caught_up():
            with suppress(httpx2.HTTPError):  # it is still starting
                targets = self._client.get("/targets").raise_for_status().json()["data"]["activeTargets"]
                return self._addresses == {
                    target["discoveredLabels"]["__address__"]
                    for target in targets
                    if target["health"] == "up" and datetime.fromisoformat(target["lastScrape"]) > since
                }

        eventually(has_caught_up, seconds=300)

    def quiet_moment(self):
        """A time at which every scrape was whole, and whose figures no later request can change.

        A scrape bears the time at which it began, and on a busy machine it may end much later, or time out.
        """

        def moment_if_all_are_up():
            self.catch_up()
            moment = time.time()
            self.catch_up()
            return [up for _, [up] in self.query("up", moment)] == [1] * len(self._addresses) and moment

        return eventually(moment_if_all_are_up, seconds=300)

    def query(self, expr, end, start=None):
        """The (labels, values) of each series, at one time or over a range."""
        times = {"start": start, "end": end, "step": 0.5} if start else {"time": end}
        reply = self._client.post("/query_range" if start else "/query", data={"query": expr, **times})
        assert reply.status_code not in (400, 422), f"{expr}: {reply.text}"
        return [
            (series["metric"], [float(value) for _, value in series.get("values") or [series["value"]]])
            for series in reply.raise_for_status().json()["data"]["result"]
        ]


@contextmanager
def running_prometheus(folder):
    targets, address = folder / "targets.json", f"127.0.0.1:{free_port()}"
    targets.write_text("[]")
    job = {
        "job_name": "modi",
        "scrape_interval": "1s",  # which is also its time limit
        "file_sd_configs": [{"files": [str(targets)], "refresh_interval": "1s"}],
    }
    (folder / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job]}))
    command = [
        find("prometheus"),
        f"--config.file={folder}/prometheus.yml",
        f"--storage.tsdb.path={folder}/data",
        f"--web.listen-address={address}",
        "--scrape.discovery-reload-interval=200ms",
        "--log.level=warn",
    ]
    with (
        subprocess.Popen(command) as process,
        httpx2.Client(base_url=f"http://{address}/api/v1", timeout=120, trust_env=False) as client,
        ExitStack() as stack,
    ):
        try:
            yield Prometheus(client, targets, stack)
        finally:
            process.kill()
