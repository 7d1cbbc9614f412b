"""The raw files, ranked by the share of their pairs that each trouble touches."""

from collections.abc import Iterator
from dataclasses import dataclass

from rm_pipeline.curation.checks import is_biased
from rm_pipeline.curation.labels.noise import FileNoise
from rm_pipeline.curation.summary import GroupAudit
from rm_pipeline.report.contents import Data, Models
from rm_pipeline.report.findings import blame_in_words
from rm_pipeline.report.words import Words, explanation, points

# A wrong label does harm, where a dropped pair only does no good and a bias may be real.
WRONG_LABEL, LOST_PAIR, SLANT = 3, 1, 0.5
USUAL_DROP_RATE = 0.15


@dataclass(frozen=True)
class TroubledFile:
    name: str
    audit: GroupAudit
    noise: FileNoise | None
    trouble: float
    # The gravest first.
    reasons: list[Words]


def ranked_files(models: Models, data: Data) -> list[TroubledFile]:
    files = []
    for name, audit in data.audit.files.items():
        found = sorted((*_of_labels(name, models, data), *_of_pairs(audit, data)), key=lambda one: -one[0])
        trouble, reasons = sum(weight for weight, _ in found), [reason for _, reason in found]
        files.append(TroubledFile(name, audit, data.audit.label_noise.get(name), trouble, reasons))
    return sorted(files, key=lambda file: -file.trouble)


def _of_labels(name: str, models: Models, data: Data) -> Iterator[tuple[float, Words]]:
    for opposed in data.audit.opposed_files:
        if opposed.file == name:
            yield WRONG_LABEL * (0.5 if opposed.blame == "unknown" else 1), blame_in_words(opposed)
    if (noise := data.audit.label_noise.get(name)) and noise.status == "noisy":
        share = f"{noise.noise:.0%}"
        yield WRONG_LABEL * noise.noise, Words(f"about {share} of its labels are wrong", f"约 {share} 的标注有误")
    for doubted in models.comparison.opposed_files:
        if doubted.file == name:
            share = f"{doubted.opposed:.0%}"
            yield doubted.opposed, Words(f"the models oppose {share} of its labels", f"模型反对其 {share} 的标注")
    for group in models.comparison.surely_worse:
        if (group.kind, group.name) == ("file", name):
            model, loss = models.comparison.candidate, points(group.difference)
            yield (
                -group.difference,
                Words(f"{model} is worse on it ({loss} points)", f"{model} 在此更差（{loss} 个百分点）"),
            )


def _of_pairs(file: GroupAudit, data: Data) -> Iterator[tuple[float, Words]]:
    limits = data.limits
    if not file.read:
        yield LOST_PAIR, Words("has no pairs", "没有任何数据")
    elif (lost := 1 - file.kept / file.read) > min(USUAL_DROP_RATE, limits.max_drop_rate):
        reason = explanation("reasons", max(file.dropped, key=file.dropped.__getitem__)).name
        yield (
            LOST_PAIR * lost,
            Words(f"{lost:.0%} dropped, mostly: {reason.en.lower()}", f"{lost:.0%} 被剔除，主要是：{reason.zh}"),
        )
    if not file.kept:
        return
    if (long := file.flagged["too_long_with_prompt"] / file.kept) > limits.max_too_long:
        yield LOST_PAIR * long, Words(f"{long:.0%} too long to train on", f"{long:.0%} 过长，无法训练")
    if (
        conflicts := max(file.flagged["in_cycle"], file.flagged["opposed_without_prompt"]) / file.kept
    ) > limits.max_conflicts:
        yield conflicts, Words(f"{conflicts:.0%} conflict with other labels", f"{conflicts:.0%} 与其他标注冲突")
    if is_biased(rate := file.bias["longer"].after_filter, limits.max_bias) and rate.share is not None:
        share = f"{rate.share:.0%}"
        yield SLANT * abs(rate.share - 0.5), Words(f"the longer reply is chosen in {share}", f"较长回复胜出 {share}")
