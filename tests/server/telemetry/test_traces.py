import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from modi.errors import ConfigError
from tests.support.service import pool_of, service
from tests.support.worker import Say

TRACE, PARENT = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"


@pytest.fixture
def received(monkeypatch):
    """The bodies that a collector on loopback gets."""
    bodies = []

    class Collector(BaseHTTPRequestHandler):
        def do_POST(self):
            bodies.append(self.rfile.read(int(self.headers["content-length"])))
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Collector) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        yield bodies
        server.shutdown()


def spans_in(bodies):
    batches = [ExportTraceServiceRequest.FromString(body).resource_spans[0] for body in bodies]
    return [span for batch in batches for span in batch.scope_spans[0].spans]


def attributes_of(span):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in span.attributes}


def ask(worker, **fields):
    with service(pool_of(worker.url)) as client:
        request = {"prompt": "A secret question", "policy": "all", **fields}
        return client.post("/generate", json=request, headers={"traceparent": f"00-{TRACE}-{PARENT}-01"})


def test_a_trace_has_a_span_for_each_stage_and_call_and_no_text(received, worker):
    worker.script = lambda call: Say("A secret answer", end="error" if call.model == "small" else "finish")
    reply = ask(worker, fuser="synthesize").json()
    spans = spans_in(received)
    names = {span.span_id: span.name for span in spans} | {bytes.fromhex(PARENT): "caller"}
    assert {(names[span.parent_span_id], span.name) for span in spans} == {
        ("caller", "POST /generate"),
        ("POST /generate", "stage 1"),
        ("POST /generate", "fuser"),
        *(("stage 1", f"chat {model}") for model in ("small", "medium", "large")),
        ("fuser", "chat large"),
    }
    assert {span.trace_id.hex() for span in spans} == {TRACE}
    calls = [attributes_of(span) for span in spans if span.name.startswith("chat")]
    assert sorted((c["gen_ai.request.model"], c["gen_ai.usage.output_tokens"]) for c in calls) == sorted(
        (each["model"], each["completion_tokens"]) for each in reply["candidates"]
    )
    assert {call["modi.model"] for call in calls if "error.type" in call} == {"small"}
    assert b"secret" not in b"".join(received) and b"engine died" not in b"".join(received)


@pytest.mark.parametrize("switch", [("OTEL_SDK_DISABLED", "true"), ("OTEL_TRACES_EXPORTER", "none")])
def test_the_standard_switches_turn_traces_off(received, worker, monkeypatch, switch):
    monkeypatch.setenv(*switch)
    assert ask(worker).is_success and received == []


def test_a_protocol_that_is_not_spoken_stops_the_start(received, worker, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")
    with pytest.raises(ConfigError, match="http/protobuf"):
        ask(worker)


def test_a_call_names_the_server_that_was_found_and_carries_cached_and_reasoning_tokens(received, worker):
    worker.listing = {"data": [{"id": "large", "owned_by": "vllm"}]}
    details = {"cached_tokens": 8, "cache_write_tokens": 2}
    worker.script = Say(
        usage={"prompt_tokens_details": details, "completion_tokens_details": {"reasoning_tokens": 3}}
    )
    ask(worker, models=["large"])
    [call] = [attributes_of(span) for span in spans_in(received) if span.name.startswith("chat")]
    counts = ("cache_read.input_tokens", "cache_creation.input_tokens", "reasoning.output_tokens")
    assert [call[f"gen_ai.usage.{name}"] for name in counts] == [8, 2, 3]
    assert call["gen_ai.provider.name"] == "vllm"
