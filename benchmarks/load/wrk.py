"""Sends chat completions with `wrk`, as fast as they are answered."""

import json
import random
import subprocess
import tempfile
from typing import Any, NamedTuple

import psutil

from benchmarks.load.processes import Server

KEY = "sk-benchmark-0123456789abcdef0123456789abcdef"
_SCRIPT = """
wrk.method = "POST"
wrk.headers["Content-Type"] = "application/json"
wrk.headers["Authorization"] = "Bearer %s"
local bodies, number = {%s}, %d
request = function()
  number = number + 1
  return wrk.format(nil, nil, nil, (bodies[number %% #bodies + 1]:gsub("NUMBER", tostring(number))))
end
done = function(summary, latency)
  local e = summary.errors
  print(summary.requests, summary.duration / 1e6, latency:percentile(50) / 1e3, latency:percentile(99) / 1e3,
        e.status + e.connect + e.read + e.write + e.timeout)
end
"""


class Run(NamedTuple):
    per_second: float
    median_ms: float
    tail_ms: float  # the 99th percentile
    cpu_ms: float  # the server's, for each request
    num_errors: float


def load(server: Server, bodies: list[dict[str, Any]], connections: int, seconds: int) -> Run:
    """Sends the bodies in turn. The word NUMBER in one becomes a new number in every request."""
    process = psutil.Process(server.process.pid)
    with tempfile.NamedTemporaryFile("w", suffix=".lua") as script:
        strings = ", ".join(f"[==[{json.dumps(body)}]==]" for body in bodies)
        script.write(_SCRIPT % (KEY, strings, random.randrange(10**9)))
        script.flush()
        command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "--timeout", "30s", "-s", script.name]
        before = sum(process.cpu_times()[:2])
        output = subprocess.check_output([*command, f"{server.url}/v1/chat/completions"], text=True)
        cpu_s = sum(process.cpu_times()[:2]) - before
    num_requests, took_s, median_ms, tail_ms, num_errors = map(float, output.splitlines()[-1].split())
    return Run(num_requests / took_s, median_ms, tail_ms, 1e3 * cpu_s / max(num_requests, 1), num_errors)
