"""Reads the database and archives, for the commands that work without a server."""

from clusterd.cli.exits import complain, fail
from clusterd.engine.port import StoreError
from clusterd.settings import Settings
from clusterd.store.database import NewerFormatError, parse_url, read_only, require_format
from clusterd.store.search import Query, Search


def search(settings: Settings, query: Query, limit: int) -> Search:
    """Searches all that can be read. It reports the rest, and lists it in `problems`."""
    found, folder = Search(query, limit), settings.archive_folder
    try:
        url = parse_url(settings.database)
        with read_only(url) as connection:
            require_format(connection, url)
            found.in_database(connection)
    except StoreError as error:
        if isinstance(error, NewerFormatError) or not folder.is_dir():
            fail(error)
        found.problems.append(f"{error}; only the archives were searched")
    if settings.job_dir and not folder.exists():
        complain(f"warning: there are no archives in {folder}")
    try:
        found.in_archives(folder)
    except StoreError as error:
        found.problems.append(str(error))
    for problem in found.problems:
        complain(problem)
    return found
