import asyncio
import logging
import socket
import subprocess
import sys
import threading
from contextlib import asynccontextmanager, suppress

import httpx2
import pytest
from transformers import AutoConfig, AutoModelForSeq2SeqLM

from modi.check import examine
from modi.config import FuserConfig, PoolConfig, Prices
from modi.core.answer import Answer, Usage
from modi.core.conversation import Conversation
from modi.core.cost import CostModel
from modi.core.ledger import Ledger, Limit
from modi.engine.caller import Caller
from modi.engine.resolve import resolve
from modi.errors import ConfigError
from modi.fusion.fusers import FusionError, FusionJob
from modi.fusion.gen_fuser import GenFuser
from modi.fusion.gen_fuser_api import FuserSize
from modi.fusion.gen_fuser_model import FuserModel
from modi.pool import open_pool
from modi.providers.shape import count_params
from modi.providers.transport import open_session
from modi.request import GenerateRequest
from modi.runtime.batching import Batcher
from tests.support.bills import codes, generate
from tests.support.fuser import SMALL_T5, fuser_serving, metric
from tests.support.loop import eventually, in_background
from tests.support.service import pool_of, service
from tests.support.steady import on_steady_loop
from tests.support.worker import Say, Worker

QUESTION = "What is the capital of France?"
TEXTS = ["The capital of France is Paris.", "Paris is the capital.", "It is Paris."]
BODY = {"input": QUESTION, "candidates": TEXTS, "max_output_tokens": 16}


@pytest.fixture(scope="module")
def url():
    with in_background(fuser_serving(max_requests=4)) as url:
        yield url


@pytest.fixture
async def http(url):
    async with httpx2.AsyncClient(base_url=url, timeout=120, trust_env=False) as client:
        yield client


@pytest.fixture(autouse=True)
def patient_client(monkeypatch):
    monkeypatch.setattr("modi.fusion.gen_fuser.INFO_TIMEOUT_S", 60)


@pytest.fixture
def passes_may_end(monkeypatch):
    """An event. Until it is set, no pass of the model ends."""
    event, reply = threading.Event(), FuserModel._reply
    monkeypatch.setattr(FuserModel, "_reply", lambda *arguments: event.wait(120) and reply(*arguments))
    yield event
    event.set()


@asynccontextmanager
async def started(**config):
    async with open_session() as session:
        fuser = await GenFuser.open(FuserConfig(**config), session)
        try:
            yield fuser
        finally:
            await fuser.close()


def job_with(flops=1e15, texts=TEXTS, max_tokens=24):
    answers = [Answer(f"m{index}", text, Usage(0, 8), quality=0.5) for index, text in enumerate(texts)]
    return FusionJob(
        Conversation.of_prompt(QUESTION), answers, Ledger(Limit("flops", flops)), None, "id-1", max_tokens
    )


def test_the_reported_size_is_the_models():
    config = AutoConfig.from_pretrained(SMALL_T5)
    model, size = AutoModelForSeq2SeqLM.from_pretrained(SMALL_T5), FuserSize.of_t5(config.to_dict())
    assert size.encoder_params == count_params(model.encoder)
    assert size.decoder_params == count_params(model.decoder)


def test_an_encoder_decoder_pays_for_every_beam():
    size = FuserSize(encoder_params=100, decoder_params=10, encoder_layers=1, decoder_layers=1, hidden_size=1)
    reading, writing = CostModel(100, 1, 1).of(7).flops, CostModel(10, 1, 1).of(0, 5).flops
    assert size.cost(Prices(input=1e6, output=2e6), 7, 5, 4) == (reading + 4 * writing, 7 + 4 * 5 * 2)


async def test_the_server_and_the_process_fuse_and_bill_alike(url, caplog):
    caplog.set_level(logging.INFO, "modi_workers")
    results = []
    for config in ({"url": url}, {"model": SMALL_T5}):
        async with started(**config) as fuser:
            fused = await fuser.fuse(job := job_with())
            assert 0 < job.ledger.spent("fuser").flops < fuser.worst_case(job.conversation, 3).flops
            results.append((fused, job.ledger.spent()))
    assert results[0] == results[1]
    assert "Paris" in fused.text
    assert [each.fields["request_id"] for each in caplog.records if each.msg == "request"] == ["id-1"]


def test_nothing_is_reserved_for_it_once_the_time_is_up(url):
    script = {"small": Say(TEXTS[0] * 999, pace=0.02), "medium": Say(TEXTS[1] * 999, pace=0.02)}
    fields = {"policy": "all", "models": ["small", "medium"], "fuser": "gen-fuser", "timeout_s": 4}
    with (
        on_steady_loop(),
        Worker(script).running() as worker,
        service(pool_of(worker.url, fuser={"url": url})) as client,
    ):
        reply = generate(client, **fields)
    assert (reply["cost"]["fuser"]["flops"], "fusion_failed" in codes(reply)) == (0, True)


@pytest.mark.parametrize(("fields", "fuser"), [({}, "select"), ({"policy": "all"}, "gen-fuser")])
async def test_fuser_auto_rewrites_prose_but_not_under_the_default_target(worker, url, fields, fuser):
    async with open_pool(PoolConfig.model_validate(pool_of(worker.url, fuser={"url": url}))) as pool:
        request = resolve(GenerateRequest(prompt=QUESTION, **fields), Caller(), pool)
        assert (await request.fuser.fuse(job_with())).fuser == fuser


async def test_check_tries_the_fuser(worker, url):
    for address, level in ((url, "ok"), (worker.url, "error")):
        async with open_pool(PoolConfig.model_validate(pool_of(worker.url, fuser=address))) as pool:
            found = {subject: findings async for subject, findings in examine(pool)}
        assert [each for each, _ in found["fuser"]] == [level]


async def test_a_short_budget_costs_beams_and_is_never_passed(url):
    async with started(url=url) as fuser:
        fused = await fuser.fuse(job := job_with(5.5e9))
        assert "of its 4 beams" in fused.reason
        assert job.ledger.spent().flops <= 5.5e9
        with pytest.raises(FusionError, match="budget"):
            await fuser.fuse(job := job_with(1e9))
        assert job.ledger.spent().flops == 0


async def test_text_with_many_more_tokens_than_is_typical_is_cut_to_the_reservation(url):
    async with started(url=url) as fuser:
        with suppress(FusionError):  # nonsense in, perhaps nothing out
            await fuser.fuse(job := job_with(7e9, ["q z x j " * 25] * 2, max_tokens=4))
    assert 6.5e9 < job.ledger.spent().flops <= 7e9


async def test_a_fuser_that_is_down_costs_nothing_and_budgets_do_not_move_when_it_comes_up(url):
    listener, messages = socket.socket(), Conversation.of_prompt(QUESTION)
    listener.bind(("127.0.0.1", 0))  # it refuses connections until it listens
    port = listener.getsockname()[1]
    async with started(url=f"http://127.0.0.1:{port}", model=SMALL_T5) as fuser, started(url=url) as healthy:
        with pytest.raises(FusionError, match="cannot be reached"):
            await fuser.fuse(job := job_with())
        assert job.ledger.spent().flops == 0
        assert fuser.worst_case(messages, 3) == healthy.worst_case(messages, 3)
        async with fuser_serving(listener=listener):
            assert "Paris" in (await fuser.fuse(job_with())).text


async def test_a_model_that_is_not_t5_is_refused_before_its_weights_download():
    with pytest.raises(ConfigError, match="T5 model, not llama"):
        async with started(model="HuggingFaceTB/SmolLM2-135M-Instruct"):
            pass


async def test_concurrent_requests_share_a_pass_and_one_too_many_is_refused(
    http, url, passes_may_end, monkeypatch
):
    queued, submit = [], Batcher.submit
    monkeypatch.setattr(Batcher, "submit", lambda self, job: queued.append(job) or submit(self, job))
    bodies = [BODY | {"input": "Tell me. " * n + QUESTION} for n in range(6)]
    num_passes = metric(url, "modi_fuser_batch_size_count")
    calls = [asyncio.create_task(http.post("/fuse", json=body)) for body in bodies]
    await asyncio.to_thread(eventually, lambda: (len(queued), sum(call.done() for call in calls)) == (4, 2))
    passes_may_end.set()
    replies = await asyncio.gather(*calls)
    assert sorted(reply.status_code for reply in replies) == [200] * 4 + [503] * 2
    assert metric(url, "modi_fuser_batch_size_count") - num_passes <= 2
    body, reply = next(pair for pair in zip(bodies[1:], replies[1:], strict=True) if pair[1].is_success)
    assert (await http.post("/fuse", json=body)).json() == reply.json()


async def test_a_client_that_hangs_up_frees_its_place(http, url, passes_may_end):
    call = asyncio.create_task(http.post("/fuse", json={"candidates": ["word " * 200] * 8}))
    await asyncio.to_thread(eventually, lambda: metric(url, "modi_fuser_requests_in_flight"))
    call.cancel()
    await asyncio.to_thread(eventually, lambda: metric(url, 'modi_fuser_requests_total{status="499"}'))
    assert metric(url, "modi_fuser_requests_in_flight") == 0


OTHER_SIZE = dict.fromkeys(FuserSize.model_fields, 1)


@pytest.mark.parametrize(
    ("sent", "status", "cause"),
    [
        ({"json": {"candidates": []}}, 422, "candidates"),
        ({"json": BODY | {"num_beams": 9}}, 422, "num_beams"),
        ({"json": BODY | {"expected_size": OTHER_SIZE}}, 409, "expected_size"),
        ({"json": BODY | {"input": "x" * 2**21}}, 413, "size"),
        ({"content": "{", "headers": {"content-type": "application/json"}}, 422, "JSON"),
        ({"content": "{}"}, 415, "Content-Type"),
    ],
)
async def test_a_bad_request_is_told_why(http, sent, status, cause):
    reply = await http.post("/fuse", **sent)
    assert reply.status_code == status
    assert cause in reply.json()["error"]["message"]


@pytest.mark.slow
def test_the_client_scorers_and_token_counts_need_no_torch():
    code = (
        "import sys, modi.fusion.gen_fuser, modi.data.scorers, modi.providers.local;"
        "from modi.providers import counting, shape; name = 'HuggingFaceTB/SmolLM2-135M-Instruct';"
        "counting.ChatTokenizer(name).count([{'role': 'user', 'content': 'a'}], {});"
        "shape.read_shape(name); assert 'torch' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
