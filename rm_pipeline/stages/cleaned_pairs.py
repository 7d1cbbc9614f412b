"""One cleaned shard per raw file, then repeats judged across all of them."""

import numpy as np

from rm_pipeline.pairs.cleaned_shards import HASHES, read_and_clean
from rm_pipeline.pairs.duplicates import find_repeats
from rm_pipeline.pairs.pair_set import PairCounts, PairSet
from rm_pipeline.pairs.raw_files import RawListing
from rm_pipeline.records import Record
from rm_pipeline.settings import CleaningSettings
from rm_pipeline.storage.artifacts import Artifact, Draft
from rm_pipeline.storage.stage import stage


class FileCounts(Record):
    file: str
    read: int
    kept: int


class Cleaned(PairCounts):
    files: list[FileCounts]
    cleaning: str
    columns: list[str]


@stage("cleaned_pairs", version="1")
def cleaned_pairs(
    draft: Draft,
    listing: Artifact[RawListing],
    settings: CleaningSettings,
    column_rules: list[str],
    special_tokens: list[str],
) -> Cleaned:
    is_safe = settings.cleaning == "safe"
    pairs = read_and_clean(draft, listing.summary, column_rules, special_tokens if is_safe else None)
    if is_safe:
        pairs = _drop_repeats(pairs)
    pairs.save(draft)
    return Cleaned(
        read=len(pairs),
        kept=int(pairs.kept.sum()),
        dropped=pairs.drop_counts(),
        files=[FileCounts(file=s.name, read=s.pairs, kept=int(pairs.kept[s.positions].sum())) for s in pairs.sources],
        cleaning=settings.cleaning,
        columns=column_rules,
    )


def _drop_repeats(pairs: PairSet) -> PairSet:
    candidates = pairs.kept
    duplicate, contradiction = np.zeros((2, len(pairs)), bool)
    duplicate[candidates], contradiction[candidates] = find_repeats(
        *(pairs.column(name)[candidates] for name in HASHES)
    )
    return pairs.dropping(duplicate, "duplicate").dropping(contradiction, "contradiction")
