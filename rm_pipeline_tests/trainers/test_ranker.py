import pickle
from pathlib import Path

import pytest
import requests

from rm_pipeline import trl_reward
from rm_pipeline.errors import PipelineError
from rm_pipeline.models.baseline import Baseline, BaselineSummary
from rm_pipeline.trainers import configured_settings, openrlhf_guarded, verl_reward
from rm_pipeline_tests.support import COMMAND, background, free_port, wait_for

GOOD, POOR, LOOP = "北京是中国的首都。", "建议您咨询相关领域的专业人士，他们会给出全面的意见。", "好" * 150
TEXTS, QUESTION = [GOOD, POOR, LOOP], "首都是哪里？"
PROMPT = f"<|im_start|>user\n{QUESTION}<|im_end|>\n<|im_start|>assistant\n"
SCORES = {f"{QUESTION}\n{GOOD}": -900.0, f"{QUESTION}\n{POOR}": -901.0}


@pytest.fixture(autouse=True)
def fresh_settings():
    configured_settings.cache_clear()
    yield
    configured_settings.cache_clear()


def by_trl(url):
    reward = pickle.loads(pickle.dumps(trl_reward("guarded", ranker=url)))
    messages = [[{"role": "assistant", "content": text}] for text in TEXTS]
    return reward(completions=messages, prompts=[[{"role": "user", "content": QUESTION}]] * 3)


def by_verl(url):
    options = {"extra_info": {"question": QUESTION}, "ranker": url}
    return [verl_reward.guarded_score(solution_str=text, **options)["score"] for text in TEXTS]


def by_openrlhf(url):
    Path("rm-pipeline.toml").write_text(f'ranker = "{url}"')
    return openrlhf_guarded.reward_func([f"{PROMPT}{text}<|im_end|>" for text in TEXTS], [PROMPT] * 3)[
        "rewards"
    ].tolist()


@pytest.mark.parametrize("adapter", [by_trl, by_verl, by_openrlhf])
def test_junk_gets_the_floor_and_the_model_ranks_the_rest(serve, adapter):
    server = serve(lambda text: SCORES.get(text, 50))
    good, poor, junk = adapter(server.url)
    assert good > poor > junk == pytest.approx(-0.575)
    assert set(server.data_texts()) == set(SCORES)


@pytest.mark.parametrize("adapter", [by_trl, by_verl, by_openrlhf])
@pytest.mark.parametrize("answer", [(500, b"down"), (400, b"too long"), (200, {"rewards": [None]})])
def test_a_failed_call_never_becomes_a_score(serve, adapter, answer):
    server = serve(intercept=lambda request: answer if any(POOR in text for text in request.texts) else None)
    with pytest.raises(PipelineError, match="gave no score to 1 of"):
        adapter(f"{server.url},retries=0")


def test_a_local_model():
    Baseline.fit([([GOOD], [POOR])]).save(Path("model"), BaselineSummary(train_pairs=1, trained_on=1))
    good, poor, junk = trl_reward(ranker=f"model:{Path('model').resolve()}")(completions=TEXTS)
    assert good > poor > junk


def test_serve(serve):
    is_down = []
    ranker = serve(lambda text: SCORES.get(text, 50), lambda request: (500, b"down") if is_down else None)
    url, body = (
        f"http://127.0.0.1:{(port := free_port())}",
        {"query": [PROMPT + t for t in TEXTS], "prompts": [PROMPT] * 3},
    )
    with background(*COMMAND, "serve", "--model", "guarded", "--ranker", f"{ranker.url},retries=0", "--port", port):
        wait_for(lambda: requests.get(f"{url}/health", timeout=10).ok)
        answer = requests.post(f"{url}/get_reward", json=body, timeout=10).json()
        assert (answer["rewards"], answer["extra_logs"]["is_junk"]) == (by_trl(ranker.url), [0, 0, 1])
        is_down.append(True)
        assert requests.post(f"{url}/get_reward", json=body, timeout=10).status_code == 502
