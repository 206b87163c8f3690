"""OpenTelemetry traces, in the GenAI conventions. They hold no prompt, answer or error text.

A request's spans are made when it ends, from the times that the engine keeps anyway.
"""

import time
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import Span, SpanKind, StatusCode, set_span_in_context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
from starlette.datastructures import Headers

from modi import __version__
from modi.engine.call import ModelCall
from modi.engine.state import RequestState
from modi.pool import PoolModel
from modi.reply import Reply
from modi.server.context import Exchange
from modi.server.telemetry.metrics import FAILURES

# The conventions' names for providers: by the end of a host's name, and else by the pool file's `provider`.
_NAMES_BY_HOST = {
    ".deepseek.com": "deepseek",
    ".groq.com": "groq",
    ".mistral.ai": "mistral_ai",
    ".x.ai": "x_ai",
    ".perplexity.ai": "perplexity",
    ".cohere.ai": "cohere",
    ".openrouter.ai": "openrouter",
    "aiplatform.googleapis.com": "gcp.vertex_ai",
    ".generativelanguage.googleapis.com": "gcp.gemini",
}
_NAMES = {"azure": "azure.ai.openai", "gemini": "gcp.gemini"}


class Traces:
    """The standard OTEL_* variables set the address, headers, sampling and resource."""

    def __init__(self) -> None:
        named = Resource.create({"service.name": "modi", "service.version": __version__})
        self._provider = TracerProvider(
            resource=named.merge(OTELResourceDetector().detect()), shutdown_on_exit=False
        )
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        self._tracer = self._provider.get_tracer("modi", __version__)

    def close(self) -> None:
        """Send what is waiting. It blocks."""
        self._provider.shutdown()

    def on_end(self, record: Exchange) -> None:
        """Trace a request that reached the engine. A `traceparent` header names the parent span."""
        if record.state is None:
            return
        caller, bill = TraceContextTextMapPropagator().extract(Headers(scope=record.scope)), record.bill
        started = _wall_ns(time.monotonic() - record.seconds)
        root = self._tracer.start_span(f"POST {record.route}", caller, SpanKind.SERVER, start_time=started)
        if root.is_recording():
            attributes = {
                "http.request.method": "POST",
                "http.route": record.route,
                "http.response.status_code": record.status,
                "modi.key": record.key_name,
                "modi.record_id": bill and bill.record_id,
                "modi.policy": bill and bill.policy,
                "modi.used.usd": bill and bill.used.usd,
                "modi.used.flops": bill and bill.used.flops,
                "modi.model": bill.model if isinstance(bill, Reply) else None,
            }
            _describe(root, attributes, record.error_code)
            self._add_steps(root, record.state)
        root.end()

    def _add_steps(self, root: Span, state: RequestState) -> None:
        calls = [call for call in state.calls if call.candidate]
        for step, started, ended in state.steps:
            # A stage's first calls start just before its wait does.
            within, calls = [c for c in calls if c.started <= ended], [c for c in calls if c.started > ended]
            name = f"stage {within[0].stage}" if step == "models" and within else step
            started = min([started, *(call.started for call in within)])
            span = self._tracer.start_span(name, set_span_in_context(root), start_time=_wall_ns(started))
            for call in within:
                self._add_call(span, call, state)
            span.end(_wall_ns(ended))
        for call in calls:
            self._add_call(root, call, state)

    def _add_call(self, parent: Span, call: ModelCall, state: RequestState) -> None:
        assert call.candidate
        member, ended = state.request.pool.members[call.model], call.candidate
        config = member.config
        kind = SpanKind.CLIENT if config.url else SpanKind.INTERNAL
        span = self._tracer.start_span(
            f"chat {config.model_id}", set_span_in_context(parent), kind, start_time=_wall_ns(call.started)
        )
        address, reason = urlsplit(call.transcript.address or ""), call.transcript.finish_reason
        attributes = {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": _provider_name(member, address.hostname),
            "gen_ai.request.model": config.model_id,
            "gen_ai.request.max_tokens": ended.max_tokens,
            "gen_ai.response.finish_reasons": reason and [reason],
            "gen_ai.usage.input_tokens": ended.prompt_tokens,
            "gen_ai.usage.output_tokens": ended.completion_tokens,
            "gen_ai.usage.cache_read.input_tokens": ended.cached_tokens,
            "gen_ai.usage.cache_creation.input_tokens": ended.cache_write_tokens,
            "gen_ai.usage.reasoning.output_tokens": ended.reasoning_tokens,
            "server.address": address.hostname,
            "server.port": address.port,
            "modi.model": call.model,
            "modi.purpose": ended.purpose,
            "modi.status": ended.status,
            "modi.score": ended.score,
            "modi.used.usd": ended.used.usd,
            "modi.used.flops": ended.used.flops,
        }
        _describe(span, attributes, ended.status if ended.status in FAILURES else None)
        span.end(_wall_ns(call.started + ended.seconds))


def _provider_name(member: PoolModel, hostname: str | None) -> str:
    """Who serves the model, whichever protocol it is asked in."""
    if not member.config.url:
        return "transformers"
    host, kind = f".{hostname}", member.provider.dialect.name
    if host.startswith(".bedrock-"):
        return "aws.bedrock"
    return next((name for end, name in _NAMES_BY_HOST.items() if host.endswith(end)), _NAMES.get(kind, kind))


def _describe(span: Span, attributes: Mapping[str, Any], error_type: str | None) -> None:
    span.set_attributes({name: value for name, value in attributes.items() if value is not None})
    if error_type:
        span.set_attribute("error.type", error_type)
        span.set_status(StatusCode.ERROR)


def _wall_ns(monotonic: float) -> int:
    return time.time_ns() - round((time.monotonic() - monotonic) * 1e9)
