"""`propense events`."""

from collections import Counter
from itertools import islice
from typing import Annotated

from typer import Argument, Option

from propense.cli import options
from propense.cli.remote import LOCAL, Key, Url, connected
from propense.cli.terminal import new_app, print_json, progress
from propense.domain.errors import LogError

_AT_ONCE = 10_000

app = new_app("Bring in what users did.")


@app.command(no_args_is_help=True)
def load(
    paths: Annotated[list[str], Argument(metavar="FILE...", help="CSV, Parquet or JSON Lines.")],
    column: Annotated[
        list[str] | None,
        Option(metavar="FIELD=NAME", help="The column of unit, name, time, value, item or id."),
    ] = None,
    url: Url = LOCAL,
    key: Key = None,
    as_json: options.AsJson = False,
) -> None:
    """Send a table of past events. No row counts twice, so it is safe to run again."""
    from propense.log.read.events import EventTable

    counts, first_refusal = Counter(recorded=0, duplicate=0, refused=0), ""
    with connected(url, key) as client:
        table = EventTable(paths, options.column_names(column))
        with progress("Checking") as show:
            table.check(show)
        with progress("Loading") as show:
            events = table.events(show)
            while some := list(islice(events, _AT_ONCE)):
                for event, result in zip(some, client.send_events(some), strict=True):
                    if isinstance(result, str):
                        counts[result] += 1
                    elif result.is_outage or result.status in (401, 403):
                        raise result
                    else:
                        counts["refused"] += 1
                        first_refusal = first_refusal or f"{event['unit'][:64]!r}: {result}"
        if as_json:
            print_json(counts)
        else:
            print(
                f"Recorded {counts['recorded']:,} events; {counts['duplicate']:,} had come before."
            )
        if first_refusal:
            raise LogError(f"{counts['refused']:,} were refused. The first was of {first_refusal}")
