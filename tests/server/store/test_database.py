import sqlite3
import subprocess
import sys
import time
import tracemalloc
from contextlib import closing
from io import BytesIO
from pathlib import Path
from zipfile import ZipFile

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import MetaData, event, insert

from modi.config import PoolConfig
from modi.errors import ConfigError, InputError
from modi.quotas.keeper import exchange
from modi.server.store import captures, records, retention, routers
from modi.server.store.database import Database, within
from modi.server.store.schema import SUMS, metadata, usage_tables
from modi.server.store.views import RequestFilter, UsageFilter
from modi.server.store.workloads import OTHER, Workload
from tests.support.service import pool_of

FIRST_FORMAT = Path(__file__).parent / "format-1.sql"
DAY_S = 86400
CHAT = {"model": "modi", "messages": [{"role": "user", "content": "What is 2 + 2?"}], "user": "ada"}


def test_the_migrations_give_the_schema(database):
    with closing(Database(database)) as opened:
        assert opened.call(lambda each: compare_metadata(MigrationContext.configure(each), metadata)) == []


def test_another_programs_table_of_the_same_name_is_left_alone(serve, sqlite):
    with closing(sqlite3.connect(sqlite)) as connection:
        connection.execute("CREATE TABLE requests (theirs)")
        with pytest.raises(ConfigError, match="name a file that modi wrote"):
            serve(database=sqlite)
        assert connection.execute("SELECT sql FROM sqlite_master").fetchall() == [
            ("CREATE TABLE requests (theirs)",)
        ]


def write_first_format(location, tmp_path):
    """PostgreSQL gets the tables and the rows of the SQLite file."""
    path = tmp_path / "first.db" if "://" in location else location
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(FIRST_FORMAT.read_text())
    if path == location:
        return
    source, target, tables = Database(str(path)), Database(location), MetaData()
    with closing(source), closing(target), source._engine.connect() as old, target._engine.begin() as new:
        event.listen(tables, "column_reflect", lambda _, __, c: c.update(type=c["type"].as_generic()))
        tables.reflect(old)
        tables.create_all(new)
        for table in tables.sorted_tables:
            new.execute(insert(table), old.execute(table.select()).mappings().all())


def test_the_first_format_opens_whole(database, tmp_path):
    write_first_format(database, tmp_path)
    with closing(Database(database)) as opened:
        [summary] = opened.call(records.page, RequestFilter(key="search", user="ada")).requests
        assert summary.cost_reason.startswith("69% went on large reading 14 tokens and writing 4")
        stored, then = opened.call(records.find, summary.record_id, None), summary.time.timestamp()
        assert (stored.score, stored.bill["candidates"][0]["model"]) == (0.75, "large")
        query = UsageFilter(by=["user", "model"], since="2020-01-01", until="2100-01-01", key="search")
        assert opened.call(records.usage_report, query).total["usd"] == stored.usd > 0
        assert [each.used for each in opened.call(exchange, [], ["search"], then).values()] == [stored.usd]
        [sample] = opened.call(captures.read)
        assert (sample.record.id, sample.feedback) == (summary.record_id, 0.75)
        assert "2 + 2" in sample.record.conversation.full_text
        assert [
            each.agrees
            for each in opened.call(captures.outcomes, captures.is_evidence_of(Workload("search", OTHER)))
        ] == [True]
        promotion = opened.call(routers.in_service)[routers.SHARED]
        archive = opened.call(lambda each: each.exec_driver_sql("SELECT archive FROM routers").scalar())
        assert opened.call(lambda each: compare_metadata(MigrationContext.configure(each), metadata)) == []
    assert "manifest.json" in ZipFile(BytesIO(archive)).namelist()
    assert promotion.report.figures["new"].cost == 0.4


def test_a_later_format_or_another_kind_of_file_is_refused_untouched(serve, sqlite):
    with closing(sqlite3.connect(sqlite)) as connection:
        connection.executescript(
            FIRST_FORMAT.read_text() + "UPDATE alembic_version SET version_num = '9999';"
        )
    with pytest.raises(ConfigError, match="upgrade modi"):
        serve(database=sqlite)
    notes = Path(sqlite).with_name("notes.txt")
    notes.write_text("Not a database. " * 100)
    with pytest.raises(ConfigError, match="not a database"):
        serve(database=str(notes))
    assert notes.read_text() == "Not a database. " * 100


def test_old_records_and_users_go_and_the_keys_totals_stay(serve, worker, database):
    client = serve(database=database)
    record_id, config = (
        client.post("/v1/chat/completions", json=CHAT).headers["x-record-id"],
        PoolConfig.model_validate(pool_of(worker.url)),
    )
    with closing(Database(database)) as opened:
        for num_days, status, num_users in ((89, 200, 1), (92, 404, 0)):
            client.get("/usage")
            opened.call(retention.delete_some, config, time.time() + num_days * DAY_S)
            assert client.get(f"/requests/{record_id}").status_code == status
            assert len(client.get("/usage?by=user").json()["rows"]) == num_users
    assert client.get("/usage").json()["total"]["requests"] == 1


def test_deleting_captures_while_a_backup_reads_blocks_no_writer_and_erases_them_afterwards(sqlite):
    config = PoolConfig.model_validate(pool_of("http://127.0.0.1:1/v1"))
    row = {"record_id": "a", "key": "k", "expires_at": 0, "served": "", "record": "a private prompt"}
    with closing(Database(sqlite)) as opened, closing(sqlite3.connect(sqlite)) as backup:
        opened.call(captures.add, row)
        backup.execute("BEGIN")
        backup.execute("SELECT * FROM captures").fetchall()
        waits = []

        def note_wait(connection, cursor, statement, *_):
            if "wal_checkpoint" in statement:
                waits.append(cursor.execute("PRAGMA busy_timeout").fetchone()[0])

        event.listen(opened._engine, "before_cursor_execute", note_wait)
        opened.call(retention.delete_some, config, time.time())
        assert set(waits) == {0}
        assert opened.call(lambda each: each.exec_driver_sql("PRAGMA busy_timeout").scalar()) > 0
        backup.rollback()
        opened.call(retention.delete_some, config, time.time())
        assert not any(b"private" in file.read_bytes() for file in Path(sqlite).parent.iterdir())


def add_users(connection, count):
    rows = [
        dict.fromkeys(SUMS, 1) | {"day": "2027-01-01", "key": "k", "user": f"u{n}", "usd": n}
        for n in range(count)
    ]
    connection.execute(insert(usage_tables[1]), rows)


def test_a_report_holds_only_its_dearest_rows_in_memory(database):
    query = UsageFilter(by=["day", "user"], until="2027-01-01")
    with closing(Database(database)) as opened:
        opened.call(add_users, 10_000)
        tracemalloc.start()
        report = opened.call(records.usage_report, query, 2)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert ([row["user"] for row in report.rows], report.truncated) == (["u9998", "u9999"], True)
    assert (report.total["requests"], report.total["usd"]) == (10_000, sum(range(10_000)))
    assert peak < 1e6


async def test_a_report_that_takes_too_long_is_stopped_and_the_database_stays_up(database):
    endless = "WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i FROM n) SELECT count(*) FROM n"
    with closing(Database(database)) as opened:
        with pytest.raises(InputError, match="narrow it"):
            await opened.run(within, 0.05, lambda each: each.exec_driver_sql(endless).scalar())
        assert opened.is_up


@pytest.mark.parametrize("password", ["a@hunter2", "a@b/hunter2", "a@b?hunter2=c"])
def test_no_part_of_a_password_is_taken_for_the_host(password):
    with pytest.raises(ConfigError, match="write @ as %40"):
        Database(f"postgresql://modi:{password}@127.0.0.1:1/modi")


@pytest.mark.slow
def test_a_service_with_no_database_does_not_load_its_libraries(worker):
    script = f"""
import sys
from tests.support.service import service
with service({pool_of(worker.url)!r}) as client:
    assert client.post("/generate", json={{"prompt": "Hi"}}).is_success
    assert client.get("/openapi.json").is_success
    assert client.get("/usage").status_code == 404
assert not {{"sqlalchemy", "psycopg"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120, cwd=Path(__file__).parents[3])
