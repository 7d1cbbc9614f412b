import requests

from rm_pipeline import compute_rewards
from rm_pipeline_tests.support import COMMAND, background, free_port, invoke, wait_for


def test_the_command_serves_the_rule_reward():
    texts, port = ["<think>想</think>:好的", "no"], free_port()
    url = f"http://127.0.0.1:{port}/get_reward"
    with background(*COMMAND, "serve", "--port", port, "--min-len", "4"):
        answer = wait_for(lambda: requests.post(url, json={"query": texts, "prompts": None}, timeout=30))
        assert answer.json()["rewards"] == compute_rewards(texts, min_len=4)
        assert requests.post(url, json={"query": "a bare string"}, timeout=30).status_code == 422
        assert "Cannot listen" in invoke("serve", "--port", port, expect=1)
