import asyncio
from contextlib import closing
from pathlib import Path

from modi.core.record_ids import new_record_id
from modi.errors import DatabaseUnavailableError
from modi.server.store import records
from modi.server.store.database import Database
from modi.server.store.schema import requests
from modi.server.store.views import UsageFilter
from modi.server.teams.recorder import Recorder


def entry(**fields):
    row = {each.name: each.type.python_type(1) for each in requests.c} | {"record_id": new_record_id()}
    group = {"day": "2027-01-01", "key": "search", "user": "", "workload": "", "model": "small"}
    return row | fields | {"totals": [(group, {"requests": 1})]}


def num_counted(database):
    return database.call(records.usage_report, UsageFilter(until="2027-01-01")).total["requests"]


async def test_a_record_that_the_database_rejects_holds_up_no_other(database, tmp_path):
    with closing(Database(database)) as opened:
        recorder = Recorder(opened, tmp_path / "spool", 100)
        for number in range(9):
            recorder.add(entry(prompt_tokens=2**70 if number == 4 else 1))
        await recorder.flush()
        assert (num_counted(opened), recorder.num_dropped, recorder.num_waiting) == (8, 1, 0)


async def test_a_commit_that_only_seemed_to_fail_is_counted_once(sqlite, tmp_path):
    class LosesItsFirstReply(Database):
        async def run(self, *job):
            del LosesItsFirstReply.run
            await self.run(*job)
            raise DatabaseUnavailableError

    with closing(LosesItsFirstReply(sqlite)) as opened:
        recorder = Recorder(opened, tmp_path / "spool", 100)
        for _ in range(2):
            recorder.add(entry())
            await recorder.flush()
        assert (num_counted(opened), recorder.num_waiting) == (2, 0)


async def test_spooled_records_are_private_and_counted_once_by_replicas_that_share_them(database, tmp_path):
    spool = tmp_path / "spool"
    with closing(Database(database)) as opened:
        first, *others = (Recorder(opened, spool, 1) for _ in range(3))
        for _ in range(5):
            first.add(entry())
        await first.spool_all()
        assert [each.stat().st_mode & 0o777 for each in spool.iterdir()] == [0o600]
        (spool / "0-1.json").write_text("{")
        await asyncio.gather(first.flush(), others[0].flush(), others[1].flush())
        assert (num_counted(opened), sum(each.num_dropped for each in (first, *others))) == (5, 0)
    assert [each.name for each in spool.iterdir()] == ["0-1.damaged"]


async def test_where_the_spool_fails_too_memory_is_bounded(sqlite, caplog):
    with closing(Database(sqlite)) as opened:
        recorder = Recorder(opened, Path(sqlite, "under a file"), 3)
        for _ in range(5):
            recorder.add(entry())
            await recorder.spool_all()
        await recorder.flush()
        assert (num_counted(opened), recorder.num_dropped) == (3, 2)
    assert "set storage.spool_dir" in caplog.text
