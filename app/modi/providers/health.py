"""Whether one model at one address should be given work."""

import time
from collections.abc import Hashable

MAX_STRIKES = 3
FIRST_REST_S = 1.0
LONGEST_REST_S = 60.0


class Breaker:
    """Opens after three strikes in a row, or three failed probes.

    A server can pass its probe and still fail every call, so after strikes only a call closes it. It rests,
    then takes one call at a time, and rests twice as long after each that fails.
    """

    def __init__(self) -> None:
        self.problem: str | None = None
        self._strikes: set[Hashable] = set()
        self._struck_keys: set[str | None] = set()
        self._failed_probes = 0
        self._rest_s = FIRST_REST_S
        self._resting_until = 0.0

    @property
    def healthy(self) -> bool:
        return self.reachable and len(self._strikes) < MAX_STRIKES

    @property
    def reachable(self) -> bool:
        return self._failed_probes < MAX_STRIKES

    @property
    def in_doubt(self) -> bool:
        return self._failed_probes > 0 or not self.healthy

    def admits(self, key_name: str | None, is_idle: bool) -> bool:
        if self.healthy or not self.reachable:
            return self.healthy
        # The failures may be another key's doing.
        return key_name not in self._struck_keys or (is_idle and time.monotonic() >= self._resting_until)

    def call_succeeded(self) -> None:
        self._strikes.clear()
        self._struck_keys.clear()
        self._failed_probes, self._rest_s, self._resting_until, self.problem = 0, FIRST_REST_S, 0.0, None

    def call_failed(self, problem: str, cause: Hashable, key_name: str | None) -> None:
        """Failures with one `cause`, such as a prompt that the worker cannot take, are one strike."""
        self.problem = problem
        self._struck_keys.add(key_name)
        if len(self._strikes) < MAX_STRIKES:
            self._strikes.add(cause)
        if len(self._strikes) == MAX_STRIKES and time.monotonic() >= self._resting_until:
            self._resting_until = time.monotonic() + self._rest_s
            self._rest_s = min(2 * self._rest_s, LONGEST_REST_S)

    def every_call_fails(self, problem: str, key_name: str | None) -> None:
        """A failure that no other prompt would escape opens it at once."""
        for cause in range(MAX_STRIKES):
            self.call_failed(problem, cause, key_name)

    def unreachable(self, problem: str) -> None:
        self.problem = problem
        self._failed_probes = MAX_STRIKES

    def probe_failed(self, problem: str) -> None:
        self.problem = problem
        self._failed_probes += 1

    def probe_succeeded(self) -> None:
        """A server that was away has restarted, so the calls that failed before say nothing of it."""
        if self._failed_probes:
            self.call_succeeded()
        elif self.healthy:
            self.problem = None
