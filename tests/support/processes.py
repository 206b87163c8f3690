"""`modi serve` as a process of its own."""

import json
import subprocess
import sys
from contextlib import contextmanager, suppress

import httpx2

from tests.support.loop import eventually
from tests.support.service import free_port


@contextmanager
def replicas(pool, folder, count=1):
    """Each is a process, with a client as `client`. They start together."""
    (folder / "pool.yaml").write_text(json.dumps(pool))
    processes = []
    try:
        for number in range(count):
            port, metrics_port = free_port(), free_port()
            command = [sys.executable, "-m", "modi", "serve", "-c", folder / "pool.yaml", "--port", str(port)]
            with (folder / f"{number}.log").open("wb") as log:
                processes.append(subprocess.Popen([*command, f"--metrics-port={metrics_port}"], stderr=log))
            processes[-1].client = httpx2.Client(
                base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False
            )
            processes[-1].client.metrics_url = f"http://127.0.0.1:{metrics_port}/metrics"
        eventually(lambda: all(map(_is_ready, processes)), 120)
        yield processes
    finally:
        for process in processes:
            process.client.close()
            process.kill()
            process.wait()


def _is_ready(process):
    assert process.poll() is None, "it did not start"
    with suppress(httpx2.TransportError):
        return process.client.get("/ready").is_success
