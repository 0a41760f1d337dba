"""`propense catalogue`."""

import sys
from typing import Annotated

from typer import Argument, Option

from propense.cli import options
from propense.cli.remote import LOCAL, Key, Url, Yes, connected, make_sure
from propense.cli.terminal import new_app, print_json, print_table, printable, progress

Name = Annotated[str, Argument(metavar="NAME")]

app = new_app("Manage the items that a recommender shows.")


@app.command(no_args_is_help=True)
def load(
    name: Name,
    paths: Annotated[
        list[str], Argument(metavar="FILE...", help="Spreadsheets, CSV, Parquet or JSON Lines.")
    ],
    id_column: Annotated[
        str, Option("--id", metavar="COLUMN", help="Holds each item's id.")
    ] = "id",
    tags: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Its cells are lists, such as: red, blue")
    ] = None,
    replace: Annotated[
        bool, Option("--replace", help="Delete the items that are not in these.")
    ] = False,
    url: Url = LOCAL,
    key: Key = None,
    as_json: options.AsJson = False,
) -> None:
    """Add or replace a table's items. It is safe to run again."""
    from propense.log.read.items import ItemTable

    with connected(url, key) as client:
        table, stale = ItemTable(paths, id_column, tags or ()), set[str]()
        with progress("Checking") as show:
            table.check(show)
        for column, separator in table.separators.items():
            print(printable(f"Reading {column} as tags, parted by {separator}"), file=sys.stderr)
        with progress("Loading") as show:
            summary = client.put_items(name, table.items(show))
        if replace:  # Last, so that a load which is cut short has deleted nothing.
            with progress("Deleting the others") as show:
                cursor, seen = "0", 0
                while cursor:
                    page = client.items(name, cursor=cursor, limit=1_000)
                    stale |= {item["id"] for item in page["items"]} - table.ids
                    cursor, seen = page["cursor"], seen + len(page["items"])
                    show(min(seen / summary["items"], 1))
                summary = client.delete_items(name, stale)
        if as_json:
            print_json({"loaded": len(table.ids), "deleted": len(stale), **summary})
        else:
            deleted = f", and deleted {len(stale):,}" * replace
            print(f"Loaded {len(table.ids):,} items{deleted}. {name} has {summary['items']:,}.")


@app.command("list")
def list_catalogues(url: Url = LOCAL, key: Key = None, as_json: options.AsJson = False) -> None:
    """Show each catalogue's size."""
    with connected(url, key) as client:
        found = client.catalogues()
        if as_json:
            return print_json({"catalogues": found})
        rows = ((one["name"], f"{one['items']:,}", f"{one['available']:,}") for one in found)
        return print_table(["catalogue", "items", "available"], rows)


@app.command(no_args_is_help=True)
def delete(name: Name, yes: Yes = False, url: Url = LOCAL, key: Key = None) -> None:
    """Delete a catalogue that no experiment shows."""
    with connected(url, key) as client:
        make_sure(f"Delete the catalogue {name} and all its items?", yes)
        client.delete_catalogue(name)
        print(f"Deleted {name}.")
