"""What reading and cleaning report."""

from typing import NamedTuple

from rm_pipeline.pairs.pair_set import PairCounts
from rm_pipeline.reading.places import Place
from rm_pipeline.reading.understood import Understood
from rm_pipeline.records import Record
from rm_pipeline.wording import count_of, some_of

# Rewards that differ by 10 already give the better reply odds of 22,000 to 1.
LARGEST_USUAL_MARGIN = 10


class FileSummary(Record):
    file: str
    read: int
    kept: int
    # None for a file with no rows.
    understood: Understood | None
    test_pairs: int
    median_margin: float | None
    against_scores: int


class Reading(NamedTuple):
    """Files that were read alike."""

    files: list[str]
    understood: Understood


class Decided(Record):
    files: list[str]
    # How many distinct pairs were confirmed, flipped, called a tie and dropped.
    effects: dict[str, int]
    # The files among them in which every decision is blank.
    blank_files: list[str]
    unknown_ids: int
    # The first few of those, each with its place.
    unknown_examples: dict[str, Place]

    @property
    def problem(self) -> str | None:
        problems = []
        if self.blank_files:
            problems.append(f"No decision is filled in in {some_of(self.blank_files)}. Type a, b, tie or drop there.")
        if self.unknown_ids:
            examples = "; ".join(f"{pair_id} in {place}" for pair_id, place in self.unknown_examples.items())
            problems.append(
                f"{count_of(self.unknown_ids, 'decision')} cannot be applied, because no raw file has such a pair: "
                f"{examples}. Correct the id or, if the pair was removed or its text edited, delete that row."
            )
        return " ".join(problems) or None


class Cleaned(PairCounts):
    # Those that hold pairs.
    files: list[FileSummary]
    decided: Decided
    cleaning: str
    columns: list[str]
    pairs: str
    min_margin: float

    @property
    def readings(self) -> list[Reading]:
        alike: dict[str, Reading] = {}
        for file in self.files:
            if file.understood:
                alike.setdefault(file.understood.model_dump_json(), Reading([], file.understood)).files.append(
                    file.file
                )
        return list(alike.values())

    @property
    def test_note(self) -> str | None:
        names = [file.file for file in self.files if file.test_pairs]
        count = sum(file.test_pairs for file in self.files)
        note = f"Marked as test or validation, and never trained on: {count_of(count, 'pair')} in {some_of(names)}."
        return note if names else None

    @property
    def label_problem(self) -> str | None:
        names = [f"{file.file} ({file.against_scores:,})" for file in self.files if file.against_scores]
        fate = "are dropped as against_scores" if self.cleaning == "safe" else "are kept, since the cleaning is plain"
        problem = f"In {some_of(names)}, pairs have the lower score on the side labelled better. They {fate}."
        return problem if names else None

    @property
    def large_margin_files(self) -> list[str]:
        return [file.file for file in self.files if (file.median_margin or 0) > LARGEST_USUAL_MARGIN]

    @property
    def files_lacking_margins(self) -> list[str]:
        """Where a smallest margin is asked for."""
        return [file.file for file in self.files if self.min_margin and file.kept and file.median_margin is None]

    @property
    def margin_problem(self) -> str | None:
        if large := self.large_margin_files:
            return (
                f"Most margins in {some_of(large)} are over {LARGEST_USUAL_MARGIN}, and trainers ask the two "
                "rewards to differ by that much. Scale the scores down, or export none with --columns margin=-."
            )
        lacking = self.files_lacking_margins
        problem = f"--min-margin drops nothing in {some_of(lacking)}: only scores and strengths give a margin."
        return problem if lacking else None
