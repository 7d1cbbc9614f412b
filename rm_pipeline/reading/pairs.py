"""Reads a raw file as batches of pairs, whatever its format and shape."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from rm_pipeline.errors import PipelineError
from rm_pipeline.reading.batches import batches_of, in_row, plain_batch, plain_texts, questions
from rm_pipeline.reading.by_role import columns_by_role, each_row, scan_labels, with_whole_replies
from rm_pipeline.reading.cells import Unreadable
from rm_pipeline.reading.columns import NONE
from rm_pipeline.reading.conversations import PROMPT_ROLES, prompt_of, without_last_reply
from rm_pipeline.reading.decisions import MIXED, holds_decisions
from rm_pipeline.reading.formats import Part, read_rows
from rm_pipeline.reading.grouping import Groups, pick_in_group
from rm_pipeline.reading.picking import Pick, pick_replies, pick_sides, side_margin
from rm_pipeline.reading.places import PlaceFinder
from rm_pipeline.reading.planning.judgements import VERDICTS
from rm_pipeline.reading.planning.plan import SHAPES, UNPAIRED, Plan, make_plan
from rm_pipeline.reading.planning.prompts import find_prompt
from rm_pipeline.reading.planning.roles import Roles, setting_for
from rm_pipeline.reading.rows import Cells, Column, Rows
from rm_pipeline.reading.survey import Survey
from rm_pipeline.reading.turns import TEXT, question_text
from rm_pipeline.reading.understood import Understood
from rm_pipeline.reading.verdicts import Verdicts

TEXT_ROLES = ("prompt", "chosen", "rejected")
# With fewer of its rows in any pair, a file is unpaired data in which some prompts happen to repeat.
FEWEST_WITH_A_RIVAL = 0.2


@dataclass(frozen=True)
class ReadOptions:
    hints: Mapping[str, str] = field(default_factory=dict)
    # Whether a text that holds a whole dialogue is split into turns.
    transcripts: bool = True
    extremes_only: bool = False
    # Whether a prompt that is stated, or named chosen_prompt, stands without a system text or history.
    bare_prompt: bool = False


class PairReader:
    """Iterate over it once. `understood` then says how the batches so far were read."""

    def __init__(self, path: Path, name: str, options: ReadOptions, part: Part | None = None) -> None:
        self._path, self._name, self._options, self._part = path, name, options, part
        self._hints, self._survey, self._setting = options.hints, Survey(), setting_for(name)
        self._places = PlaceFinder()
        self.understood: Understood | None = None

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        """A decisions file gives no batch."""
        with named_errors(self._path):
            plan = None
            for rows in self._rows(part=self._part):
                if holds_decisions(rows):
                    if plan:
                        raise Unreadable(MIXED)
                    return
                if self._survey.add(rows) or plan is None:
                    plan = self._plan()
                    verdicts = self._verdicts(plan)
                if plan.shape == "rows":
                    break
                yield from self._checked(self._batches(rows, plan, verdicts), plan)
            # Rows that share a prompt may lie in any part of the file, so its first part reads it all.
            if plan and plan.shape == "rows" and not (self._part and self._part.first):
                yield from self._checked(batches_of(self._grouped(plan), transcripts=self._options.transcripts), plan)

    def _rows(self, only: Iterable[str] = (), part: Part | None = None) -> Iterator[Rows]:
        for rows in read_rows(self._path, list(self._hints.values()), part, sorted(only) or None):
            self._places.note(rows)
            yield rows

    def _plan(self) -> Plan:
        from_survey = partial(make_plan, self._survey, self._hints, self._name, bare_prompt=self._options.bare_prompt)
        try:
            plan = from_survey()
        except Unreadable:  # The first rows may lack what the others have, such as a label.
            for rows in self._rows():
                self._survey.add(rows)
            plan = from_survey()
        shown = [role for role in (*PROMPT_ROLES, *plan.roles) if role != "replies" or "ranked" not in plan.roles]
        roles = {role: plan.roles[role].name for role in shown if role in plan.roles}
        roles |= {"labels": self._hints["labels"]} if "labels" in self._hints else {}
        self.understood = Understood(shape=SHAPES[plan.shape], roles=roles, unused=[one.name for one in plan.unused])
        return plan

    def _verdicts(self, plan: Plan) -> Verdicts | None:
        label = next((plan.roles[role] for role in VERDICTS if role in plan.roles), None)
        if label is None or plan.shape != "replies":
            return None
        scan = partial(scan_labels, self._rows, label, plan.roles.get("score"))
        return Verdicts(label, plan.roles["replies"], self._hints.get("labels"), scan, self._setting)

    def _batches(self, rows: Rows, plan: Plan, verdicts: Verdicts | None) -> Iterator[pa.RecordBatch]:
        columns = _plain_columns(rows, plan)
        if columns and (texts := plain_texts(columns, transcripts=self._options.transcripts)):
            others = {role: found for role, found in plan.roles.items() if role not in TEXT_ROLES}
            by_role = columns_by_role(rows, others, self._hints, self._setting)
            has_margins = by_role.keys() & {"margin", "chosen_score"}
            margins = [side_margin(cells, plan) for cells in each_row(rows, by_role)] if has_margins else []
            yield plain_batch(texts, rows.start, by_role, margins)
        else:
            yield from batches_of(self._picks(rows, plan, verdicts), transcripts=self._options.transcripts)

    def _cells(self, rows: Rows, plan: Plan) -> Iterator[Cells]:
        for cells in each_row(rows, columns_by_role(rows, plan.roles, self._hints, self._setting)):
            try:
                yield with_whole_replies(cells, plan)
            except Unreadable as error:
                raise in_row(cells, error) from None

    def _picks(self, rows: Rows, plan: Plan, verdicts: Verdicts | None) -> Iterator[tuple[Cells, Pick]]:
        for cells in self._cells(rows, plan):
            try:
                if plan.shape == "sides":
                    picks = pick_sides(cells, plan)
                else:
                    picks = pick_replies(cells, plan, verdicts, extremes_only=self._options.extremes_only)
            except Unreadable as error:
                raise in_row(cells, error) from None
            for pick in picks or [Pick(None, None, "empty")]:
                yield cells, pick

    def _grouped(self, plan: Plan) -> Iterator[tuple[Cells, Pick]]:
        def every_row() -> Iterator[Cells]:
            return (cells for rows in self._rows() for cells in self._cells(rows, plan))

        def complete() -> Iterator[list[Cells]]:
            yield from filter(None, map(groups.add, every_row()))
            yield from groups.rest()

        groups = Groups(every_row())
        is_one_group = len(groups) == 1 and groups.share_with_a_rival and "prompt" not in self._hints
        if is_one_group and (plan.stray_texts or not ("prompt" in plan.roles or plan.roles["replies"].is_message)):
            raise Unreadable(
                "all its rows seem to answer one prompt, or none. Name the columns that tell the prompts apart, as in "
                f"{self._setting}prompt={next(iter(plan.stray_texts), 'COLUMN')}'"
            )
        if groups.share_with_a_rival < FEWEST_WITH_A_RIVAL and "replies" not in self._hints:
            raise Unreadable(
                f"{UNPAIRED}: few of its rows share a prompt. Remove it, or use --ignore. To take the pairs that there "
                f"are, give {self._setting}replies={plan.roles['replies'].name}'"
            )
        for group in complete():
            yield from pick_in_group(group, plan, extremes_only=self._options.extremes_only)

    def _checked(self, batches: Iterator[pa.RecordBatch], plan: Plan) -> Iterator[pa.RecordBatch]:
        """A passage or a history is no question, so it does not stand in for one that was overlooked."""
        prompt = plan.roles.get("prompt")
        is_passage = prompt and (prompt.leaf, prompt.kinds) == ("context", {"text"}) and "prompt" not in self._hints
        for batch in batches:
            if plan.stray_texts and (is_passage or not ((prompt and prompt.kinds) or _asks_anything(batch, plan))):
                raise Unreadable(
                    f"no prompt was found, and the text in {', '.join(plan.stray_texts[:8])} would be left out. "
                    f"Name the prompt with {self._setting}prompt={plan.stray_texts[0]}', or give "
                    f"prompt={prompt.name if prompt else NONE} if there is no other"
                )
            if self._hints.get("margin") == NONE:  # Scores that speak against a label still count.
                margins = pc.if_else(pc.greater(batch["margin"], 0), None, batch["margin"])
                batch = batch.set_column(batch.schema.get_field_index("margin"), "margin", margins)
            yield self._places.added_to(batch)


def read_prompts(path: Path, hints: dict[str, str]) -> list[str]:
    """The prompts of a file without their system messages. The file need not hold pairs."""
    prompts: list[str] = []
    survey = Survey()
    with named_errors(path):
        for rows in read_rows(path, list(hints.values())):
            survey.add(rows)
            find_prompt(roles := Roles(survey, hints, ""), bare_prompt=False)
            if "prompt" not in roles or (roles["prompt"].lists and not roles["prompt"].is_message):
                batches = PairReader(path, path.name, ReadOptions(hints, extremes_only=True))
                return [question for batch in batches for question in questions(batch).to_pylist()]
            by_role = columns_by_role(rows, {role: roles[role] for role in PROMPT_ROLES if role in roles}, hints, "")
            turns = (prompt_of(cells, transcripts=True) for cells in each_row(rows, by_role))
            prompts += (question_text(without_last_reply(some)) for some in turns)
    return prompts


@contextmanager
def named_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except Unreadable as error:
        raise PipelineError(f"Cannot read {path}: {error}.") from None
    except (UnicodeError, pa.ArrowInvalid):
        raise PipelineError(f"Cannot read {path}: it holds text that is not valid UTF-8. Export it again.") from None


def _plain_columns(rows: Rows, plan: Plan) -> list[Column] | None:
    """Where the prompt and the two sides are each one whole column, and nothing joins them."""
    if plan.shape != "sides" or plan.roles.keys() & {*PROMPT_ROLES, "reasoning", "calls"} - {"prompt"}:
        return None
    names = {role: plan.roles[role].name for role in TEXT_ROLES if role in plan.roles}
    if not rows.columns.keys() >= set(names.values()):
        return None
    return [
        rows.columns[names[role]] if role in names else pa.repeat(pa.scalar("", TEXT), len(rows)) for role in TEXT_ROLES
    ]


def _asks_anything(batch: pa.RecordBatch, plan: Plan) -> bool:
    """Without a prompt column, the sides or a history may still hold the question."""
    has_text = pc.not_equal(batch["prompt"], "").to_pylist()
    last_roles = (turns[-1]["role"] if turns else "user" for turns in batch["turns"].to_pylist())
    asks = any(text and role in ("user", "tool") for text, role in zip(has_text, last_roles, strict=True))
    return (asks and "context" not in plan.roles) or "different_prompts" in batch["reason"].to_pylist()
