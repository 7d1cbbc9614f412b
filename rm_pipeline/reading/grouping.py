"""Brings together the rows that share a prompt, wherever they stand in the file."""

from collections import Counter
from collections.abc import Iterable, Iterator

import xxhash

from rm_pipeline.reading.cells import Unreadable
from rm_pipeline.reading.conversations import prompt_of, without_last_reply
from rm_pipeline.reading.messages import as_turns
from rm_pipeline.reading.picking import Pick, compare
from rm_pipeline.reading.planning.judgements import JUDGEMENTS
from rm_pipeline.reading.planning.plan import Plan
from rm_pipeline.reading.rows import Cells
from rm_pipeline.reading.turns import prompt_text

MAX_WAITING_CHARACTERS = 300_000_000


class Groups:
    """A first pass counts each prompt's rows, so that a group is held only until its last one."""

    def __init__(self, every_row: Iterable[Cells]) -> None:
        self._sizes = Counter(_key(cells)[0] for cells in every_row)
        self._open: dict[int, list[Cells]] = {}
        self._characters: Counter[int] = Counter()
        self._waiting = 0

    @property
    def share_with_a_rival(self) -> float:
        return sum(size for size in self._sizes.values() if size > 1) / max(1, self._sizes.total())

    def __len__(self) -> int:
        return len(self._sizes)

    def add(self, cells: Cells) -> list[Cells] | None:
        """The group that this row completes, if it does."""
        key, characters = _key(cells)
        group = self._open.setdefault(key, [])
        group.append(cells)
        self._characters[key] += characters
        self._waiting += characters
        if len(group) == self._sizes[key]:
            self._waiting -= self._characters.pop(key)
            return self._open.pop(key)
        if self._waiting > MAX_WAITING_CHARACTERS:
            raise Unreadable(
                f"over {MAX_WAITING_CHARACTERS:,} characters of rows wait for others with their prompt. "
                "Sort it by prompt"
            )
        return None

    def rest(self) -> Iterable[list[Cells]]:
        return self._open.values()


def pick_in_group(group: list[Cells], plan: Plan, *, extremes_only: bool) -> Iterator[tuple[Cells, Pick]]:
    """Each pair with the row of its chosen reply. Rows that rate the same reply are averaged."""
    by_reply: dict[str, list[Cells]] = {}
    for cells in group:
        by_reply.setdefault(repr(cells["replies"]), []).append(cells)
    rows = list(by_reply.values())
    replies = [same[0]["replies"] for same in rows]
    if len(replies) == 1:
        yield group[0], Pick(replies[0], None, "no_rival")
    merits = {role: [[cells[role] for cells in same] for same in rows] for role in JUDGEMENTS if role in plan.roles}
    places = list(range(len(replies)))
    for outcome in compare(merits, replies, places, plan, None, extremes_only=extremes_only):
        is_test = any(cells.get("split") for cells in rows[outcome.better] + rows[outcome.worse])
        yield rows[outcome.better][0] | {"split": is_test}, outcome.among(replies)


def _key(cells: Cells) -> tuple[int, int]:
    """With the row's number of characters."""
    reply = as_turns(cells["replies"], "assistant", transcripts=False)
    asked = prompt_text(prompt_of(cells, transcripts=False) + without_last_reply(reply))
    key = xxhash.xxh3_64_intdigest(asked.strip().encode(errors="surrogatepass"))
    return key, len(asked) + sum(len(turn.content) for turn in reply) + 200
