import os
import shutil
import signal
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from rm_pipeline_tests.support import FakeServer, sample_rows

# Test workers already fill the cores, and contending torch threads spin.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# Keeps Ray on loopback. It reads this when it is first imported, which other libraries may do.
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["HF_UPDATE_DOWNLOAD_COUNTS"] = "0"

settings.register_profile("quick", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Each test works in an empty folder, with none of the developer's settings."""
    monkeypatch.chdir(tmp_path)
    for name in list(os.environ):
        if name == "DAGSTER_HOME" or (name.startswith("RM_PIPELINE_") and not name.startswith("RM_PIPELINE_TEST_")):
            monkeypatch.delenv(name)


@pytest.fixture(autouse=True)
def usual_sigterm():
    """An earlier Dagster run may have replaced the handler, and a forked process pool could then never be ended."""
    signal.signal(signal.SIGTERM, signal.SIG_DFL)


@pytest.fixture(scope="session")
def material():
    """A folder with the original scripts (reference/) and public data (data/)."""
    if not (folder := os.environ.get("RM_PIPELINE_TEST_MATERIAL")):
        pytest.skip("RM_PIPELINE_TEST_MATERIAL is not set")
    return Path(folder)


@pytest.fixture(scope="session")
def tokenizer(tmp_path_factory):
    """A small byte-level BPE tokenizer, trained on the sample. It loads in milliseconds."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
    from transformers import PreTrainedTokenizerFast

    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=2000,
        special_tokens=["<|endoftext|>", "<|im_start|>", "<|im_end|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    backend.train_from_iterator((row["chosen"] or "" for row in sample_rows()), trainer)
    pretrained = PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="<|im_end|>", pad_token="<|endoftext|>")
    pretrained.chat_template = (
        "{% for turn in messages %}{{ '<|im_start|>' + turn['role'] + '\n' + turn['content'] + '<|im_end|>\n' }}"
        "{% endfor %}{{ '<|im_start|>assistant\n' if add_generation_prompt }}"
    )
    folder = tmp_path_factory.mktemp("tokenizer")
    pretrained.save_pretrained(folder)
    return str(folder)


@pytest.fixture
def serve():
    """Starts loopback reward servers, which stop with the test."""
    with ExitStack() as stack:
        yield lambda *args, **kwargs: stack.enter_context(FakeServer(*args, **kwargs))


@pytest.fixture
def page():
    from playwright.sync_api import sync_playwright

    executable = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if executable is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable)
        context = browser.new_context(viewport={"width": 1600, "height": 1000})
        context.route(lambda url: url.startswith("http") and "//127.0.0.1" not in url, lambda route: route.abort())
        yield context.new_page()
        browser.close()
