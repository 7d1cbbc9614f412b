"""Past evaluations, so that a checkpoint that is no longer served can still be the incumbent.

One parquet file per model and way of asking, with a row per pair ever scored. Nothing here is ever pruned.
"""

import json
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rm_pipeline.errors import PipelineError, brief
from rm_pipeline.evaluation.evaluate import Evaluation
from rm_pipeline.evaluation.metrics import all_figures
from rm_pipeline.evaluation.pairs_to_score import PairsToScore, pair_keys
from rm_pipeline.pairs.pair_set import SIDES
from rm_pipeline.reading.conversations import Turn, prompt_text
from rm_pipeline.settings import EvaluationSettings
from rm_pipeline.storage.files import write_parquet
from rm_pipeline.storage.hashing import digest, text_hashes
from rm_pipeline.storage.workspace import Facts

FORMAT = 1
METADATA_KEY = b"rm_pipeline"


def record(folder: Path, evaluation: Evaluation, pairs: PairsToScore) -> None:
    summary = evaluation.summary
    model = summary["model"]
    manner = summary["view"], model["render"], model["separator"] if summary["view"] == "with_prompt" else None
    path = folder / f"{model['name']}-{model['identity']}-{digest(manner)[:6]}.parquet"
    scored = ~np.isnan(evaluation.delta)
    keys, scores = pairs.keys[scored], evaluation.scores[scored]
    if path.exists():
        _entry(path)
        old_keys, old_scores = _scores(path)
        keys, scores = np.concatenate([keys, old_keys]), np.concatenate([scores, old_scores])
    keys, firsts = np.unique(keys, return_index=True)
    entry = {"format": FORMAT, "time": datetime.now(UTC).isoformat()}
    entry |= {name: summary[name] for name in ("model", "view", "accuracy", "interval", "pairs")}
    table = pa.table({"pair": keys, "chosen_score": scores[firsts, 0], "rejected_score": scores[firsts, 1]})
    write_parquet(path, table.replace_schema_metadata({METADATA_KEY: json.dumps(entry)}))


def recall(
    folder: Path, wanted: str, present: Sequence[Evaluation], pairs: PairsToScore, settings: EvaluationSettings
) -> Evaluation:
    """The latest model of this name or identity that is not `present`, on whichever of these pairs it saw."""
    entries = sorted(
        ((_entry(path), path) for path in folder.glob("[!.]*.parquet")), key=lambda found: found[0]["time"]
    )
    identities = [model.summary["model"]["identity"] for model in present]
    matching = [
        (entry, path)
        for entry, path in entries
        if settings.view in ("auto", entry["view"])
        and entry["model"]["identity"] not in identities
        and wanted in ("previous", entry["model"]["name"], entry["model"]["identity"])
    ]
    if not matching:
        known = ", ".join(
            f"{e['model']['name']} ({e['model']['identity']}, {e['view']})"
            for e, _ in entries[-10:]
            if e["model"]["identity"] not in identities
        )
        in_view = "" if settings.view == "auto" else f" in the {settings.view} view"
        raise PipelineError(
            f"--incumbent {wanted} is neither a rival of {present[0].name} in this run, nor another checkpoint "
            f"evaluated{in_view}. The others in {folder} are: {known or 'none'}. "
            "Name one, or run without --incumbent."
        )
    entry, path = matching[-1]
    keys, stored = _scores(path)
    own_keys = pairs.keys.copy()
    unseen = ~np.isin(own_keys, keys)
    for flattened in _flattened_keys(pairs, unseen):
        own_keys[unseen] = np.where(np.isin(flattened, keys), flattened, own_keys[unseen])
    places = np.searchsorted(keys, own_keys) % len(keys)
    seen = keys[places] == own_keys
    if not seen.any():
        raise PipelineError(f"{path} shares no pair with this evaluation. Serve that model again, or use its data.")
    scores = np.where(seen[:, None], stored[places], np.nan)
    model = entry["model"] | {"name": f"{entry['model']['name']}@{entry['model']['identity'][:8]}"}
    figures = all_figures(scores, pairs, seen, pairs.judged(settings.judge_on))
    return Evaluation({"view": entry["view"], "model": model} | figures, scores)


def _flattened_keys(pairs: PairsToScore, rows: np.ndarray) -> np.ndarray:
    """The keys that these pairs may have had in version 1, which joined the lines of a prompt, the replies or both."""

    def flatten(text: str) -> str:
        return " ".join(text.split())

    found = [np.empty((3, 0), np.uint64)]
    for batch in pairs.batches(rows):
        prompts = [
            prompt_text([Turn(turn["role"], flatten(turn["content"])) for turn in turns]) if turns else flatten(prompt)
            for prompt, turns in zip(batch["prompt"].to_pylist(), batch["turns"].to_pylist(), strict=True)
        ]
        flat_prompt = text_hashes(pa.array(prompts))
        flat_replies = [text_hashes(pa.array(map(flatten, batch[side].to_pylist()))) for side in SIDES]
        prompt, *replies = (text_hashes(batch[name]) for name in ("prompt", *SIDES))
        keys = [
            pair_keys(flat_prompt, *flat_replies),
            pair_keys(flat_prompt, *replies),
            pair_keys(prompt, *flat_replies),
        ]
        found.append(np.array(keys))
    return np.hstack(found)


def _entry(path: Path) -> Facts:
    try:
        entry = json.loads(pq.read_schema(path).metadata[METADATA_KEY])
    except (pa.ArrowInvalid, OSError, KeyError, TypeError) as error:
        raise PipelineError(f"The history file {path} is damaged ({brief(error, 80)}). Restore or remove it.") from None
    if entry["format"] != FORMAT:
        raise PipelineError(f"{path} was written by a newer rm_pipeline. Upgrade to read it.")
    return entry


def _scores(path: Path) -> tuple[np.ndarray, np.ndarray]:
    table = pq.read_table(path)
    return table["pair"].to_numpy(), np.column_stack([table["chosen_score"], table["rejected_score"]])
