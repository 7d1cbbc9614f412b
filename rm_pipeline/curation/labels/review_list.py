"""The labels to review, as a reviewer gets them."""

import pyarrow as pa
import pyarrow.compute as pc

from rm_pipeline.reading.places import PLACE_COLUMNS
from rm_pipeline.storage.files import side_by_side


def as_a_and_b(pairs: pa.Table) -> pa.Table:
    """Which reply is a does not depend on the label, so the order tells a reviewer nothing."""
    is_a = pairs["chosen_is_a"]
    asked = {
        "pair_id": pairs["pair_id"],
        "prompt": pairs["prompt"],
        "reply_a": pc.if_else(is_a, pairs["chosen"], pairs["reject"]),
        "reply_b": pc.if_else(is_a, pairs["reject"], pairs["chosen"]),
        "labelled": pc.if_else(is_a, "a", "b"),
        "decision": pa.nulls(len(pairs), pa.string()),
    }
    origin = ["source_file", "source_row", *PLACE_COLUMNS]
    return side_by_side(asked, pairs.drop_columns(["chosen", "reject", "chosen_is_a", *origin]), pairs.select(origin))
