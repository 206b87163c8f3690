"""A record's id: its time in milliseconds and 80 random bits, in hexadecimal. Ids sort by time."""

import os
import time

PATTERN = r"^[0-9a-f]{32}$"


def first_id_at(moment: float) -> str:
    return f"{max(0, int(moment * 1000)):012x}"


def new_record_id() -> str:
    return first_id_at(time.time()) + os.urandom(10).hex()


def time_of(record_id: str) -> float:
    return int(record_id[:12], 16) / 1000
