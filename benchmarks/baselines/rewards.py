"""The rule reward with a process pool per call, and one embedding call per completion's keywords."""

import multiprocessing
import re

from sentence_transformers import SentenceTransformer, util

Parts = tuple[str, float, float, float]


def text_parts(text: str) -> Parts:
    answer = text.split("</think>:", 1)[-1].strip()
    size = len(answer)
    length = 1 + (size / 100 if size < 100 else 300 / size if size > 300 else 1)
    has_thought = "<think>" in text and "</think>:" in text and text.split("<think>")[1].split("</think>")[0].strip()
    chinese = len(re.findall("[\u4e00-\u9fff]", text)) / max(1, len(text))
    return answer, length, 2 if has_thought else -2, 2 if chinese >= 0.9 else 1.4 if chinese >= 0.7 else 0.7


def plain_rewards(model: SentenceTransformer, texts: list[str], keywords: list[list[str]]) -> list[float]:
    with multiprocessing.get_context("fork").Pool() as pool:
        parts = pool.map(text_parts, texts)
    return rewards_from_parts(model, parts, keywords)


def rewards_from_parts(model: SentenceTransformer, parts: list[Parts], keywords: list[list[str]]) -> list[float]:
    matches = [-2 if words else 0.8 for words in keywords]
    if rows := [row for row, words in enumerate(keywords) if words and parts[row][0]]:
        for row, vector in zip(
            rows, model.encode([parts[row][0] for row in rows], convert_to_tensor=True), strict=True
        ):
            similarity = util.cos_sim(vector, model.encode(keywords[row], convert_to_tensor=True)).mean().item()
            matches[row] = 2 if similarity >= 0.6 else 1.2 if similarity >= 0.4 else 0.8
    return [
        length / 4 + form / 4 + match / 4 + language / 4
        for (_, length, form, language), match in zip(parts, matches, strict=True)
    ]
