from collections import Counter

import click

from rm_pipeline.cli.options import with_settings
from rm_pipeline.settings import Settings, StorageSettings

EXAMPLES = 3


@click.command("diff", epilog="A and B are ids from `rm-pipeline snapshots`, their starts, previous or latest.")
@click.argument("first", metavar="A", default="previous")
@click.argument("second", metavar="B", default="latest")
@click.option("--all", "list_all", is_flag=True, help=f"List every pair, not {EXAMPLES} of each kind.")
@with_settings(StorageSettings, without=["keep_snapshots", "keep_releases"])
def command(settings: Settings, first: str, second: str, list_all: bool) -> None:
    from rm_pipeline.cli.lines import aligned
    from rm_pipeline.snapshots.diff import Change, changed_files, changed_pairs, changed_settings
    from rm_pipeline.snapshots.store import SnapshotStore
    from rm_pipeline.storage.own_files import OwnFiles

    store = SnapshotStore(OwnFiles(settings.out_folder))
    before, after = store.find(first), store.find(second)
    counts: Counter[tuple[str, str]] = Counter()
    listed: dict[tuple[str, str], list[Change]] = {}
    for change in changed_pairs(store, before, after):
        counts[change.kind, change.why] += 1
        if list_all or counts[change.kind, change.why] <= EXAMPLES:
            listed.setdefault((change.kind, change.why), []).append(change)

    totals = Counter[str]()
    files = ({file.name: file.hash for file in snapshot.raw_files} for snapshot in (before, after))
    lines = [("File", note) for note in changed_files(*files)]
    lines += [("Setting", note) for note in changed_settings(before, after)]
    for (kind, why), count in sorted(counts.items()):
        totals[kind] += count
        lines.append((kind.capitalize(), f"{count:,} {why}"))
        lines += [("", f"  {c.pair_id}  {c.place}") for c in listed[kind, why]]
        if count > len(listed[kind, why]):
            lines.append(("", f"  and {count - EXAMPLES:,} more; --all lists them"))
    total = ", ".join(f"{totals[kind]:,} {kind}" for kind in ("came", "went", "changed"))
    click.echo(aligned([("Pairs", f"{total}, from {before.id} to {after.id}"), *lines]))
