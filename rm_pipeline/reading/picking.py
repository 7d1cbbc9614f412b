"""Finds the better and the worse reply among a row's cells, which come by role."""

import math
from collections.abc import Callable, Iterator
from itertools import combinations, product
from typing import Any, NamedTuple

from rm_pipeline.reading.cells import Unreadable, as_list, decoded, flattened, is_blank, mean_number
from rm_pipeline.reading.planning.plan import Plan
from rm_pipeline.reading.rows import Cells
from rm_pipeline.reading.verdicts import Verdicts, Vote, reversed_vote

MAX_PAIRS_PER_ROW = 10_000


class Pick(NamedTuple):
    chosen: Any
    reject: Any
    reason: str | None = None
    # How much better. It is 0 or less where the scores do not bear out the label.
    margin: float | None = None
    # For this outcome and for any other, where the row holds votes.
    votes_for: float | None = None
    other_votes: float | None = None
    # Places in the row's lists of chosen and rejected replies.
    chosen_rank: int | None = None
    reject_rank: int | None = None


class Outcome(NamedTuple):
    """Of two replies, by their places."""

    better: int
    worse: int
    reason: str | None
    margin: float | None
    votes_for: float | None = None
    other_votes: float | None = None

    def among(self, replies: list[Any]) -> Pick:
        return Pick(
            replies[self.better], replies[self.worse], self.reason, self.margin, self.votes_for, self.other_votes
        )


def pick_sides(cells: Cells, plan: Plan) -> list[Pick]:
    """Lists of replies give every chosen one against every rejected one, unless they come as a list of pairs."""
    chosen, rejected = plan.roles["chosen"], plan.roles["rejected"]
    if not (chosen.marks or rejected.marks or _is_reply_list(cells["chosen"]) or _is_reply_list(cells["rejected"])):
        return [Pick(cells["chosen"], cells["rejected"], None, side_margin(cells, plan))]
    better, worse = (_listed(cells, role, plan) for role in ("chosen", "rejected"))
    if chosen.outer_lists and chosen.path[:-1] == rejected.path[:-1] and len(better) == len(worse):
        return [Pick(a, b, None, _gap(x, y)) for (_, a, x), (_, b, y) in zip(better, worse, strict=True)]
    _check_count(len(better) * len(worse))
    return [
        Pick(a, b, None, _gap(x, y), chosen_rank=i, reject_rank=j) for (i, a, x), (j, b, y) in product(better, worse)
    ]


def side_margin(cells: Cells, plan: Plan) -> float | None:
    """Trainers write a margin of 0 where there is none, so only equal scores make a tie."""
    if "margin" not in cells and "chosen_score" not in cells:
        return None
    better, worse, stated = (
        mean_number(cells[role], plan.roles[role].name) if role in cells else None
        for role in ("chosen_score", "rejected_score", "margin")
    )
    gap = _gap(better, worse)
    return gap if (gap is not None and gap <= 0) or not stated else stated


def pick_replies(cells: Cells, plan: Plan, verdicts: Verdicts | None, *, extremes_only: bool) -> list[Pick]:
    replies = as_list(cells["replies"])
    # Of numbered columns, the later ones may be empty. Of two, an empty one is an empty reply.
    places = [place for place, reply in enumerate(replies) if len(replies) == 2 or not is_blank(reply)]
    outcomes = compare(cells, replies, places, plan, verdicts, extremes_only=extremes_only)
    return [outcome.among(replies) for outcome in outcomes]


def compare(
    cells: Cells, replies: list[Any], places: list[int], plan: Plan, verdicts: Verdicts | None, *, extremes_only: bool
) -> list[Outcome]:
    scores = _numbers(cells, "score", len(replies), plan) if "ranking" not in cells else None
    decide = _judge(cells, replies, plan, verdicts, scores)

    def outcome(first: int, second: int) -> Outcome | None:
        if not (found := decide(first, second)):
            return None
        if scores and found.margin is None and found.reason is None:
            return found._replace(margin=_gap(scores[found.better], scores[found.worse]) or None)
        return found

    if extremes_only and len(places) > 2:
        return list(filter(None, [outcome(*_extremes(places, decide))]))
    _check_count(len(places) * (len(places) - 1) // 2)
    return list(filter(None, (outcome(*two) for two in combinations(places, 2))))


Decide = Callable[[int, int], Outcome | None]


def _judge(
    cells: Cells, replies: list[Any], plan: Plan, verdicts: Verdicts | None, scores: list[float | None] | None
) -> Decide:
    count, names = len(replies), as_list(cells.get("names"))
    if "votes" in cells:
        counts = _numbers(cells, "votes", count, plan) or [None] * count
        ties = mean_number(cells["ties"], plan.roles["ties"].name) or 0 if "ties" in cells else None
        return lambda first, second: _by_counts(first, second, counts, ties)
    if verdicts and "pairwise" in cells:
        labels = _one_for_each(as_list(cells["pairwise"]), count * (count - 1) // 2, "pairwise", plan)
        by_pair = dict(zip(combinations(range(count), 2), labels, strict=True))

        def by_own_label(first: int, second: int) -> Outcome | None:
            two = sorted((first, second))
            votes = [verdicts.vote(by_pair[two[0], two[1]], [replies[place] for place in two], [])]
            found = _by_votes(0, 1, list(filter(None, votes)))
            return found and found._replace(better=two[found.better], worse=two[found.worse])

        return by_own_label

    votes: list[Vote | None]
    if verdicts and cells.keys() & {"label", "loser"}:
        cell = cells.get("label", cells.get("loser"))
        labels = [cell] if isinstance(cell, str) and cell in replies else flattened(cell)
        votes = [verdicts.vote(label, replies, names) for label in labels]
        votes = votes if "label" in cells else [vote and reversed_vote(vote) for vote in votes]
    elif verdicts:
        votes = list(_rankings(cells, replies, names, plan, verdicts))
    elif ranks := _numbers(cells, "rank", count, plan):
        votes = [Vote([None if rank is None else -rank for rank in ranks])]
    elif "ranked" in cells:
        votes = [Vote(range(0, -count, -1))]
    else:
        votes = [Vote(scores, has_size=True)] if scores else []
    is_tie = "ties" in cells and mean_number(cells["ties"], plan.roles["ties"].name)
    cast = [Vote([0] * count)] if is_tie else list(filter(None, votes))
    return lambda first, second: _by_votes(first, second, cast)


def _rankings(cells: Cells, replies: list[Any], names: list[Any], plan: Plan, verdicts: Verdicts) -> Iterator[Vote]:
    role = next((role for role in ("rank", "score") if role in cells), None)
    beside = _innermost(cells[role]) if role else []
    for number, order in enumerate(_innermost(cells["ranking"])):
        merits = None
        if role:
            values = _one_for_each(beside[number] if number < len(beside) else [], len(order), role, plan)
            numbers = [mean_number(value, plan.roles[role].name) for value in values]
            merits = [-found if found is not None and role == "rank" else found for found in numbers]
        yield verdicts.order(order, replies, names, merits)._replace(has_size=role == "score")


def _innermost(value: Any) -> list[list[Any]]:
    value = decoded(value)
    if isinstance(value, str):
        return [value.replace("，", ",").split(",")] if value.strip() else []
    if not isinstance(value, list) or not flattened(value):
        return []
    return (
        [found for item in value for found in _innermost(item)] if any(isinstance(v, list) for v in value) else [value]
    )


def _by_votes(first: int, second: int, votes: list[Vote]) -> Outcome | None:
    gaps, is_judged, has_size = [], False, True
    for vote in votes:
        mine, theirs = vote.merits[first], vote.merits[second]
        if mine is not None and theirs is not None:
            is_judged, has_size = True, has_size and vote.has_size
            if not math.isnan(mine - theirs):  # As it is where the label names neither of them.
                gaps.append(mine - theirs)
    if not gaps:
        return None if is_judged else Outcome(first, second, "unlabelled", None)
    ties, for_first = gaps.count(0), len([gap for gap in gaps if gap > 0])
    found = _plurality(first, second, for_first, len(gaps) - ties - for_first, ties)
    mean = sum(gaps) / len(gaps) * (1 if found.better == first else -1)
    return found._replace(margin=round(mean, 9)) if has_size and mean > 0 and found.reason is None else found


def _by_counts(first: int, second: int, counts: list[float | None], ties: float | None) -> Outcome | None:
    votes = counts[first] or 0, counts[second] or 0
    if not any(votes) and not ties:
        is_blank_row = ties is not None or counts[first] is None
        return (
            None
            if len(counts) > 2 and any(counts)
            else Outcome(first, second, "unlabelled" if is_blank_row else "tie", None)
        )
    found = _plurality(first, second, *votes, ties or 0)
    return found._replace(reason="tie") if found.reason else found


def _plurality(first: int, second: int, for_first: float, for_second: float, ties: float) -> Outcome:
    """A reply wins with more votes than the other one has, and than there are ties."""
    reason = "tie" if ties >= max(for_first, for_second) else "contradiction" if for_first == for_second else None
    if for_first >= for_second:
        return Outcome(first, second, reason, None, for_first, for_second + ties)
    return Outcome(second, first, reason, None, for_second, for_first + ties)


def _extremes(places: list[int], decide: Decide) -> tuple[int, int]:
    def beats(first: int, second: int) -> bool:
        found = decide(first, second)
        return found is not None and found.reason is None and found.better == first

    def is_judged(place: int) -> bool:
        return any(
            not (found := decide(place, other)) or found.reason != "unlabelled" for other in places if other != place
        )

    judged = list(filter(is_judged, places)) or places
    best, worst = judged[0], judged[-1]
    for place in judged:
        best, worst = place if beats(place, best) else best, place if beats(worst, place) else worst
    return (best, worst) if best != worst else (judged[0], judged[-1])


def _numbers(cells: Cells, role: str, count: int, plan: Plan) -> list[float | None] | None:
    if role not in cells:
        return None
    values = _one_for_each(as_list(cells[role]), count, role, plan)
    return [mean_number(value, plan.roles[role].name) for value in values]


def _one_for_each(values: list[Any], count: int, role: str, plan: Plan) -> list[Any]:
    is_ragged = plan.roles["replies"].marks and len(values) < count and role != "pairwise"
    if values and len(values) != count and not is_ragged:
        raise Unreadable(
            f"{plan.roles[role].name} has {len(values):,} values where {count:,} are needed. Correct that row, "
            f"or name another column for {role} with --columns"
        )
    return values + [None] * (count - len(values))


def _listed(cells: Cells, role: str, plan: Plan) -> list[tuple[int, Any, float | None]]:
    """Each reply of one side, with its place and its score."""
    value, scoring = cells[role], f"{role}_score"
    replies = value if value == [] or _is_reply_list(value) or plan.roles[role].marks else [value]
    given = as_list(cells.get(scoring))
    scores = [mean_number(score, scoring) for score in given] if len(given) == len(replies) else [None] * len(replies)
    found = list(zip(range(len(replies)), replies, scores, strict=True))
    return [one for one in found if not is_blank(one[1])] if plan.roles[role].marks else found


def _is_reply_list(value: Any) -> bool:
    return isinstance(value, list) and (not value or not {str, list}.isdisjoint(map(type, value)))


def _gap(better: float | None, worse: float | None) -> float | None:
    return None if better is None or worse is None else round(better - worse, 9)


def _check_count(pairs: int) -> None:
    if pairs > MAX_PAIRS_PER_ROW:
        raise Unreadable(
            f"one prompt's replies make over {MAX_PAIRS_PER_ROW:,} pairs. Keep fewer, or give --pairs best_worst"
        )
