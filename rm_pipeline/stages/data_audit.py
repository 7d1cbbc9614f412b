"""What a reward model could learn from these pairs other than quality."""

from rm_pipeline.curation import features
from rm_pipeline.curation.audit import audit_pairs
from rm_pipeline.curation.summary import Audit
from rm_pipeline.models.token_counter import shared_counter
from rm_pipeline.models.tokenizer import Tokenizer
from rm_pipeline.pairs.lengths import LengthStats
from rm_pipeline.pairs.pair_set import PairSet
from rm_pipeline.pairs.raw_files import RawListing
from rm_pipeline.pairs.shard_map import Derivation, map_with_counter
from rm_pipeline.report.audit_plots import audit_plots
from rm_pipeline.settings import AuditSettings
from rm_pipeline.stages.reply_only_pairs import Filtered
from rm_pipeline.storage.artifacts import Artifact, Draft
from rm_pipeline.storage.files import write_json, write_parquet
from rm_pipeline.storage.stage import stage

FOLDER = "data_audit"
FLAGGED = f"{FOLDER}/flagged_pairs.parquet"


@stage("data_audit", version="1")
def data_audit(
    draft: Draft,
    listing: Artifact[RawListing],
    lengths: Artifact[LengthStats],
    kept: Artifact[Filtered],
    newest_files: list[str],
    settings: AuditSettings,
    tokenizer: Tokenizer,
    separator: str,
) -> Audit:
    """`newest_files` comes from the `listing`, but from its times, which are no part of its version."""
    pairs, limit = PairSet.load(kept), settings.max_length
    job = Derivation("features", [tokenizer.file.identity, limit, separator], features.INPUT_COLUMNS, features.SCHEMA)
    found = map_with_counter(draft, pairs, job, tokenizer, lambda counter: features.Finder(counter, limit, separator))
    shared_counter.cache_clear()  # Nothing later counts much, and the engines hold half a gigabyte.
    audit, flagged = audit_pairs(pairs, found, newest_files, lengths.summary, settings)
    write_json(draft.output(f"{FOLDER}/audit.json"), audit.model_dump())
    write_parquet(draft.output(FLAGGED), flagged)
    for name, png in audit_plots(audit).items():
        draft.output(f"{FOLDER}/{name}.png").write_bytes(png)
    return audit
