from contextlib import closing
from datetime import date

from modi.errors import DatabaseUnavailableError
from modi.record_ids import new_record_id
from modi.server.store import usage
from modi.server.store.database import Database
from modi.server.store.rows import Entry, Line, UsageQuery
from modi.server.store.schema import requests
from modi.server.teams.recorder import Recorder


def entry(**fields):
    row = {each.name: each.type.python_type(1) for each in requests.c} | {"record_id": new_record_id()}
    return Entry(row | fields, [Line("2027-01-01", "search", "", "small", requests=1)])


def num_counted(database):
    return database.call(usage.report, UsageQuery([], *[date(2027, 1, 1)] * 2)).total["requests"]


async def test_a_record_that_the_database_rejects_holds_up_no_other(database):
    with closing(Database(database)) as opened:
        recorder = Recorder(opened, 100)
        for number in range(9):
            recorder.add(entry(prompt_tokens=2**70 if number == 4 else 1))
        await recorder.flush()
        assert (num_counted(opened), recorder.num_dropped, recorder.num_buffered) == (8, 1, 0)


async def test_a_commit_that_only_seemed_to_fail_is_counted_once(sqlite):
    class LosesItsFirstReply(Database):
        async def run(self, *job):
            del LosesItsFirstReply.run
            await self.run(*job)
            raise DatabaseUnavailableError

    with closing(LosesItsFirstReply(sqlite)) as opened:
        recorder = Recorder(opened, 100)
        for _ in range(2):
            recorder.add(entry())
            await recorder.flush()
        assert (num_counted(opened), recorder.num_buffered) == (2, 0)
