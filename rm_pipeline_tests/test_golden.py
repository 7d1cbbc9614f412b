"""The sample's outputs, pinned by checksum. RM_PIPELINE_TEST_UPDATE=1 writes golden.json again."""

import json
import os
import re
from pathlib import Path

import pytest

from rm_pipeline.sample import write_sample
from rm_pipeline.stages.all import STAGES
from rm_pipeline.storage.hashing import digest
from rm_pipeline_tests.support import byte_tokenizer, hash_score, invoke, json_of, rows_of

GOLDEN = Path(__file__).with_name("golden.json")
# Plots differ with the fonts installed, and all that rests on the baseline's weights with the processor.
UNPINNED = re.compile(r"\.(png|svg|npy|html|csv)$|other_models/baseline|doubts|hack_probes")
UNPINNED_KEYS = {"identity", "label_noise", "url", "pair_id", "snapshot"}


def stable(value):
    if isinstance(value, dict):
        return {key: stable(item) for key, item in value.items() if key not in UNPINNED_KEYS}
    if isinstance(value, list):
        return list(map(stable, value))
    return float(f"{value:.4g}") if isinstance(value, float) else value


def checksum(path):
    if path.suffix == ".md":  # The raw files' checksums change with the parquet writer.
        return digest(re.sub(r"[0-9a-f]{32}|(?m:^Snapshot .*\n\n)", "", path.read_text(encoding="utf-8")))[:12]
    return digest(stable(rows_of(path) if path.suffix == ".parquet" else json_of(path)))[:12]


@pytest.mark.slow
def test_the_samples_outputs_are_as_pinned(serve):
    write_sample(Path("raw"))
    for day, path in enumerate(sorted(Path("raw").iterdir())):
        os.utime(path, (86400 * day,) * 2)
    invoke(
        *("run", "--raw", "raw", "--out", "out", "--tokenizer", byte_tokenizer("bytes"), "--holdout", "0.3"),
        *("--export", "reply_only", "--export", "with_prompt", "--export", "chat", "--keyword-fair", "-2"),
        *("--keyword-good", "-1", "--view", "with_prompt", "--render", "plain"),
        *("--server-url", f"new={serve(len).url}", "--server-url", f"old={serve(hash_score).url}"),
    )
    found = {
        asset: {
            "code_version": STAGES[asset].version.partition(".")[0],
            "files": {name: checksum(Path("out", name)) for name in entry["files"] if not UNPINNED.search(name)},
        }
        for asset, entry in json_of("out/outputs.json")["assets"].items()
    }
    pinned = json_of(GOLDEN)
    if os.environ.get("RM_PIPELINE_TEST_UPDATE") and found != pinned:
        raised = [name for name in found if found[name]["code_version"] != pinned.get(name, {}).get("code_version")]
        assert raised, "Outputs have changed, so raise the version of the stage that changed them."
        GOLDEN.write_text(json.dumps(pinned := found, indent=2, sort_keys=True) + "\n")
    assert found == pinned
