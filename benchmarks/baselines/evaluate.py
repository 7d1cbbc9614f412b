"""Scores each side in file order, 64 texts at a time: evaluate.py URL PARQUET CSV"""

import sys

import pandas as pd
import requests


def main(url: str, data: str, csv: str) -> None:
    pairs = pd.read_parquet(data)
    scores: dict[str, list[float]] = {"chosen": [], "reject": []}
    for start in range(0, len(pairs), 64):
        rows = pairs[start : start + 64]
        for side, found in scores.items():
            texts = (rows["chosen_prompt"] + rows[side]).str.strip().tolist()
            found += requests.post(f"{url}/get_reward", json={"query": texts}, timeout=600).json()["rewards"]
    pairs.assign(chosen_score=scores["chosen"], rejected_score=scores["reject"]).to_csv(csv, index=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
