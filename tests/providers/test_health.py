import time

from modi.providers.replica import LONGEST_REST_S, Breaker


def test_three_causes_in_a_row_open_it_and_one_cause_never_does():
    breaker = Breaker()
    for cause in range(5):
        breaker.call_failed("x", cause, None)
        breaker.call_succeeded()
    for cause in "aaaab":
        breaker.call_failed("x", cause, None)
    assert breaker.healthy
    breaker.call_failed("x", "c", None)
    assert not breaker.healthy


def test_a_server_that_passes_probes_but_fails_calls_rests_ever_longer_and_then_takes_one_call(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    breaker, rests = Breaker(), []
    for _ in range(8):
        while breaker.admits(None, is_idle=True):
            breaker.call_failed("x", object(), None)
        opened = now[0]
        while not breaker.admits(None, is_idle=True):
            now[0] += 1
            breaker.probe_succeeded()
        assert not breaker.admits(None, is_idle=False)
        rests.append(now[0] - opened)
    assert rests == [1, 2, 4, 8, 16, 32, LONGEST_REST_S, LONGEST_REST_S]


def test_a_restarted_server_is_healthy_before_any_call_reaches_it():
    breaker = Breaker()
    breaker.every_call_fails("connections break", None)
    breaker.probe_failed("cannot connect")
    breaker.probe_succeeded()
    assert (breaker.healthy, breaker.problem) == (True, None)
