import ssl
import subprocess

import pytest
from aiohttp import web

from modi.providers import transport
from tests.support.bills import generate
from tests.support.service import free_port, service


@pytest.fixture
def proxies(monkeypatch):
    def set_to(**variables):
        for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
            monkeypatch.delenv(name, raising=False)
            monkeypatch.setenv(name.upper(), variables.get(name, ""))

    return set_to


def test_only_addresses_that_are_not_local_take_the_proxy(proxies):
    proxies(https_proxy="proxy.test:3128", no_proxy=".direct.test")
    assert transport.proxy_for("https://api.models.test/v1") == "http://proxy.test:3128"
    local = ["127.0.0.1", "[::1]", "10.0.0.7", "localhost", "gpu-1", "vllm.prod.svc.cluster.local"]
    assert {transport.proxy_for(f"https://{host}/v1") for host in (*local, "a.direct.test")} == {None}


def test_calls_and_probes_go_through_the_proxy(proxies, worker):
    proxies(http_proxy=f"http://127.0.0.1:{worker.port}")
    with service({"models": [{"name": "far", "url": "http://models.test/v1", "params": 1e9}]}) as client:
        assert client.get("/ready").status_code == 200
        assert generate(client)["text"] == "The answer is 4."
    assert worker.calls[0].headers["host"] == "models.test"


def test_a_proxy_that_is_down_is_named_without_its_password(proxies):
    proxies(https_proxy=f"http://me:hunter2@127.0.0.1:{free_port()}")
    with service({"models": [{"name": "far", "url": "https://models.test/v1", "params": 1e9}]}) as client:
        message = generate(client)["error"]["message"]
    assert "cannot connect to the proxy" in message
    assert "hunter2" not in message


async def test_a_bad_certificate_is_named(tmp_path):
    pem = tmp_path / "own.pem"
    command = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=localhost"
    subprocess.run([*command.split(), "-keyout", pem, "-out", pem], check=True, capture_output=True)  # noqa: ASYNC221
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(pem)
    runner = web.AppRunner(web.Application())
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=context).start()
    async with transport.open_session() as session:
        with pytest.raises(transport.UNSENT_ERRORS) as raised:
            await transport.fetch_json(session, f"https://127.0.0.1:{runner.addresses[0][1]}", {})
    await runner.cleanup()
    assert "TLS certificate was refused (self-signed certificate)" in transport.why_unreachable(raised.value)


def test_https_to_a_plain_port_is_named(worker):
    url = worker.url.replace("http:", "https:")
    with service({"models": [{"name": "plain", "url": url, "params": 1e9}]}) as client:
        assert "TLS failed" in generate(client)["error"]["message"]
