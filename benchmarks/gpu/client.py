"""Scores texts over loopback HTTP."""

from concurrent.futures import ThreadPoolExecutor

import requests


def post(url: str, texts: list[str]) -> requests.Response:
    return requests.post(f"{url}/get_reward", json={"query": texts}, timeout=300)


def get_scores(url: str, texts: list[str], per_request: int | None = None, clients: int = 1) -> list[float]:
    size = per_request or len(texts)

    def ask(start: int) -> list[float]:
        response = post(url, texts[start : start + size])
        response.raise_for_status()
        return response.json()["rewards"]

    with ThreadPoolExecutor(clients) as pool:
        return [score for scores in pool.map(ask, range(0, len(texts), size)) for score in scores]
