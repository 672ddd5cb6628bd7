import asyncio

from clusterd.platforms.local.daemons import Daemon


async def test_errors_in_the_log_are_reported(tmp_path):
    said = asyncio.Queue()
    log = tmp_path / "server.log"
    log.write_text("2026-01-01T00:00:00Z error of an earlier life\n")
    async with Daemon("the server", log, said.put_nowait).running(["--version"], {}):
        with log.open("a") as file:
            file.write("2026-01-01T00:00:01Z info fine\n2026-01-01T00:00:02Z error disk full\n")
        async with asyncio.timeout(60):
            assert await said.get() == "the server has an error: disk full"
    assert said.empty()
