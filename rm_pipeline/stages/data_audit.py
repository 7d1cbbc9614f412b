"""What a reward model could learn from these pairs other than quality."""

from functools import partial

import numpy as np
import pyarrow as pa

from rm_pipeline.curation import features
from rm_pipeline.curation.audit import audit_pairs
from rm_pipeline.curation.labels import judge
from rm_pipeline.curation.labels.assessment import assess_labels
from rm_pipeline.curation.split_record import SplitRecord
from rm_pipeline.curation.summary import Audit
from rm_pipeline.models.token_counter import shared_counter
from rm_pipeline.models.tokenizer import Tokenizer
from rm_pipeline.pairs.lengths import LengthStats
from rm_pipeline.pairs.pair_set import SIDES, PairSet
from rm_pipeline.pairs.raw_files import RawListing
from rm_pipeline.pairs.shard_map import Derivation, map_shards, map_with_counter
from rm_pipeline.report.audit_plots import audit_plots
from rm_pipeline.settings import AuditSettings
from rm_pipeline.stages.reply_only_pairs import Filtered
from rm_pipeline.storage.artifacts import Artifact, Draft
from rm_pipeline.storage.files import write_arrow, write_json, write_parquet
from rm_pipeline.storage.stage import stage
from rm_pipeline.storage.workspace import Workspace

FOLDER = "data_audit"
FLAGGED = f"{FOLDER}/flagged_pairs.parquet"
# In the artifact's folder, for the label review and the report.
EVIDENCE, EXAMPLES = "evidence.arrow", "examples.json"


def audit_data(
    workspace: Workspace,
    listing: Artifact[RawListing],
    lengths: Artifact[LengthStats],
    kept: Artifact[Filtered],
    settings: AuditSettings,
    tokenizer: Tokenizer,
    separator: str,
) -> Artifact[Audit]:
    deliveries = listing.summary.deliveries(SplitRecord.of(workspace.out).arrivals(PairSet.load(kept)))
    return data_audit(workspace, listing, lengths, kept, deliveries, settings, tokenizer, separator)


@stage("data_audit", version="2")
def data_audit(
    draft: Draft,
    listing: Artifact[RawListing],
    lengths: Artifact[LengthStats],
    kept: Artifact[Filtered],
    deliveries: list[list[str]],
    settings: AuditSettings,
    tokenizer: Tokenizer,
    separator: str,
) -> Audit:
    """The `deliveries` come from the split record and the `listing`'s times, which are no part of its version."""
    pairs, limit = PairSet.load(kept), settings.max_length
    job = Derivation("features", [tokenizer.file.identity, limit, separator], features.INPUT_COLUMNS, features.SCHEMA)
    found = map_with_counter(draft, pairs, job, tokenizer, lambda counter: features.Finder(counter, limit, separator))
    shared_counter.cache_clear()  # Nothing later counts much, and the engines hold half a gigabyte.
    arrival_of = {name: number for number, names in enumerate(deliveries) for name in names}
    arrivals = np.array([arrival_of[source.name] for source in pairs.sources])
    newest_files = deliveries[-1] if len(deliveries) > 1 else []
    labels = assess_labels(pairs, found["chinese"].to_numpy(), arrivals, partial(_margins, draft, pairs))
    write_arrow(draft.folder / EVIDENCE, labels.evidence.schema, [labels.evidence])
    audit, flagged, examples = audit_pairs(pairs, found, labels, newest_files, lengths.summary, settings)
    write_json(draft.output(f"{FOLDER}/audit.json"), audit.model_dump())
    write_json(draft.folder / EXAMPLES, examples)
    write_parquet(draft.output(FLAGGED), flagged)
    for name, picture in audit_plots(audit).items():
        draft.output(f"{FOLDER}/{name}").write_bytes(picture)
    return audit


def _margins(draft: Draft, pairs: PairSet, fitted: judge.Judge) -> pa.Table:
    return map_shards(draft, pairs, Derivation("margins", fitted.fingerprint, SIDES, judge.SCHEMA), fitted)
