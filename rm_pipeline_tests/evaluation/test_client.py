import itertools
import math
import random
import threading
import time
from pathlib import Path

import pytest

from rm_pipeline.errors import PipelineError
from rm_pipeline.evaluation.endpoints import Endpoint
from rm_pipeline.evaluation.scoring.client import RewardClient
from rm_pipeline.evaluation.scoring.identity import PROBES
from rm_pipeline.evaluation.single_file import evaluate_file
from rm_pipeline.settings import Settings
from rm_pipeline_tests.support import free_port, hash_score, json_of, write_pairs

TEXTS = [f"text {n} " + "x" * (n * 7 % 10) for n in range(10)]
EXPECTED = list(map(hash_score, TEXTS))


def endpoint(url, **options):
    return Endpoint(url=url, **{"name": "model", "backoff": 0.001} | options)


def scores_of(server, texts=TEXTS, **options):
    """Each two texts are a pair's replies."""
    write_pairs("pairs.parquet", [("", *pair) for pair in zip(texts[::2], texts[1::2], strict=True)])
    flags = {"name": "model", "backoff": 0.001, "view": "reply_only"} | options
    url = ",".join([f"{flags.pop('name')}={server.url}", *(f"{k}={v}" for k, v in flags.items() if v is not None)])
    found = evaluate_file(Path("pairs.parquet"), {}, Path("scores.csv"), Settings(server_url=[url]))
    return found.models.candidate.scores.ravel().tolist()


def test_each_distinct_text_is_sent_once_in_order_of_length(serve):
    server = serve()
    assert scores_of(server, TEXTS * 3, batch_size=4, concurrency=1) == EXPECTED * 3
    assert server.data_texts() == sorted(TEXTS, key=len)
    assert max(len(batch) for batch in server.answered if batch[0] in TEXTS) == 4


@pytest.mark.parametrize("fault", [(500, {}), (503, {}), (429, {}), "reset", (200, b"<html>"), (200, {"rewards": [1]})])
def test_a_passing_fault_is_retried(serve, fault):
    faults = [fault] * 3
    server = serve(intercept=lambda request: faults.pop() if faults else None)
    assert RewardClient(endpoint(server.url)).score(TEXTS) == EXPECTED


def test_waits_double_and_follow_retry_after(serve):
    faults, waits = [(429, {}, {"Retry-After": "7"}), (503, {}), (503, {})], []
    client = RewardClient(endpoint(serve(intercept=lambda request: faults.pop() if faults else None).url, backoff=1))
    client._pause = waits.append
    client.score(TEXTS)
    assert waits == [1, 2, 7]


@pytest.mark.parametrize("status", [400, 413, 422, 500])
def test_a_refused_batch_is_split_until_only_the_bad_text_is_unscored(serve, status):
    refused = []
    server = serve(
        intercept=lambda r: (TEXTS[3] in r.texts and not refused.append(tuple(r.texts)) and (status, {})) or None
    )
    scores = scores_of(server)
    assert math.isnan(scores.pop(3))
    assert scores == EXPECTED[:3] + EXPECTED[4:]
    assert (len(refused) == len(set(refused))) == (status < 500), "only a 5xx is tried again"


@pytest.mark.parametrize("value", [None, math.nan, math.inf])
def test_a_missing_score_is_unscored_and_asked_for_again(serve, value):
    server = serve(lambda text: value if text == TEXTS[0] else hash_score(text))
    assert math.isnan(scores_of(server)[0])
    server.score, server.answered = hash_score, []
    assert scores_of(server) == EXPECTED
    assert server.data_texts().count(TEXTS[0]) == 1


def test_a_server_that_is_down_or_hangs_fails(serve):
    with pytest.raises(PipelineError, match=r"refused.*5 tries"):
        RewardClient(endpoint(f"http://127.0.0.1:{free_port()}")).score(TEXTS)
    server = serve(intercept=lambda request: time.sleep(1))
    with pytest.raises(PipelineError, match=r"no answer within 0\.05 s"):
        scores_of(server, timeout=0.05, retries=1)


def test_an_interrupted_evaluation_resumes(serve):
    server = serve()
    server.intercept = lambda request: "reset" if len(server.data_texts()) >= 4 else None
    with pytest.raises(PipelineError, match="not working"):
        scores_of(server, batch_size=2, concurrency=1)
    restarted = serve()
    assert scores_of(restarted, batch_size=2, spot_checks=1) == EXPECTED
    assert len(restarted.data_texts() + server.data_texts()) <= len(TEXTS) + 1


def test_another_checkpoint_at_the_same_url_reuses_nothing(serve):
    server = serve()
    scores_of(server)
    server.score = lambda text: hash_score(text) + 1e-5
    assert scores_of(server) == [score + 1e-5 for score in EXPECTED]


def test_models_that_agree_on_the_probes_only_are_told_apart(serve):
    for offset in (1, 2):
        server = serve(lambda text, offset=offset: 0 if text in PROBES else hash_score(text) + offset)
        assert scores_of(server) == [score + offset for score in EXPECTED]


def test_saved_scores_are_reused_after_a_spot_check_that_is_drawn_afresh(serve):
    texts, drawn = [f"text {n}" for n in range(2000)], []
    scores_of(serve(), texts, name="new")
    for name in ("new", "renamed"):
        scores_of(server := serve(), texts, name=name)
        drawn.append(server.data_texts())
    assert list(map(len, drawn)) == [300, 300]
    assert len(set(drawn[0]) & set(drawn[1])) < 100
    assert json_of("scores.json")["spot_check"] == {"texts": 300, "can_miss": pytest.approx(0.01, abs=1e-4)}


def test_a_checkpoint_that_differs_only_on_refusals_gets_its_own_scores_and_the_old_one_keeps_its(serve):
    texts = [f"Sorry, no {n}" if n % 10 == 0 else f"text {n}" for n in range(2000)]

    def stricter(text):
        return len(text) - text.startswith("Sorry") / 100

    server = serve()
    for score, is_known in [(len, False), (stricter, False), (len, True), (stricter, True)]:
        server.score, server.answered = score, []
        assert scores_of(server, texts) == list(map(score, texts))
        assert (len(server.data_texts()) == 300) == is_known


def claiming(serve, identity, score=hash_score):
    return serve(intercept=lambda r: (200, {"rewards": list(map(score, r.texts)), "identity": identity()}))


def test_the_identity_that_a_server_sends_tells_apart_what_no_spot_check_would(serve):
    texts = [f"text {n}" for n in range(2000)]
    scores_of(claiming(serve, lambda: "one"), texts)
    changed = claiming(serve, lambda: "two", lambda text: 7 if text == "text 0" else hash_score(text))
    assert scores_of(changed, texts, spot_checks=1)[0] == 7

    answers = itertools.count()
    with pytest.raises(PipelineError, match="changed during the evaluation"):
        scores_of(claiming(serve, lambda: str(next(answers) > 20)), texts)


def test_noise_that_the_probes_do_not_show_is_not_taken_for_another_checkpoint(serve):
    generator, texts = random.Random(0), [f"text {n}" for n in range(400)]
    server = serve(lambda text: hash_score(text) + (0 if text in PROBES else generator.gauss(0, 0.01)))
    assert scores_of(server, texts) == scores_of(server, texts)


def test_a_checkpoint_swapped_midway_fails_and_leaves_no_scores(serve):
    server = serve()
    server.score = lambda text: hash_score(text) + (len(server.data_texts()) >= 4)
    with pytest.raises(PipelineError, match="changed during the evaluation"):
        scores_of(server, batch_size=2, concurrency=1)
    assert scores_of(serve()) == EXPECTED


@pytest.mark.parametrize(("noise", "revision", "reused"), [(1e-4, None, True), (0.2, None, False), (0.2, "v7", True)])
def test_scores_of_a_noisy_server_are_reused_only_if_it_can_be_recognised(serve, noise, revision, reused):
    generator = random.Random(0)
    server = serve(lambda text: hash_score(text) + generator.uniform(0, noise))
    assert (scores_of(server, revision=revision) == scores_of(server, revision=revision)) == reused


def test_a_swap_followed_by_a_crash_leaves_no_wrong_scores(serve):
    server = serve()
    server.score = lambda text: hash_score(text) + (len(server.data_texts()) >= 4)
    server.intercept = lambda request: "reset" if len(server.data_texts()) >= 8 else None
    with pytest.raises(PipelineError):
        scores_of(server, batch_size=2, concurrency=1)
    assert scores_of(serve()) == EXPECTED


def test_raising_the_length_limit_scores_long_texts_again(serve):
    texts = ["short", "x" * 9000 + "end"]
    for limit in (8000, 16_000):
        server = serve(lambda text, limit=limit: hash_score(text[:limit]))
        scores = scores_of(server, texts, server_max_length=limit)
    assert scores == list(map(hash_score, texts))


def test_netrc_supplies_a_password_unless_there_is_a_token(serve, monkeypatch):
    Path("netrc").write_text("machine 127.0.0.1 login me password secret")
    monkeypatch.setenv("NETRC", "netrc")
    sent = []
    server = serve(intercept=lambda request: sent.append(request.headers["Authorization"].split()[0]))
    for token in ("", "token"):
        monkeypatch.setenv("RM_PIPELINE_API_KEY", token)
        RewardClient(endpoint(server.url)).score(["a"])
    assert sent == ["Basic", "Bearer"]


def test_concurrency_is_bounded(serve):
    slots, overflows = threading.Semaphore(3), itertools.count()

    def hold_a_slot(request):
        if slots.acquire(blocking=False):
            time.sleep(0.02)
            slots.release()
        else:
            next(overflows)

    assert scores_of(serve(intercept=hold_a_slot), batch_size=1, concurrency=3) == EXPECTED
    assert next(overflows) == 0


def test_the_token_is_sent_and_never_shown(serve, monkeypatch):
    monkeypatch.setenv("RM_PIPELINE_API_KEY", "hunter2")
    server = serve(intercept=lambda request: (401, {"echo": request.headers["Authorization"]}))
    with pytest.raises(PipelineError, match=r"Bearer \*\*\*.*RM_PIPELINE_API_KEY") as error:
        scores_of(server)
    assert "hunter2" not in str(error.value)
