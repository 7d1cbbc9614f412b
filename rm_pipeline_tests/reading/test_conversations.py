import json
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from rm_pipeline.reading.rows import values_of
from rm_pipeline_tests.support import export, invoke, json_of, pairs_in, rows_of, save_records, tiny_config

TOOLS = [{"type": "function", "function": {"name": "clock", "parameters": {"type": "object"}}}]
# It shows all that a message can hold, and like Llama's it takes the mere key for a call.
TEMPLATE = (
    "{% if tools %}[tools {{ tools | tojson }}]{% endif %}{% for m in messages %}[{{ m.role }}]"
    "{% if 'reasoning_content' in m %}({{ m.reasoning_content }}){% endif %}{{ m.content }}"
    "{% if 'tool_calls' in m %}[calls {{ m.tool_calls | map(attribute='function') | list | tojson }}]{% endif %}"
    "{% endfor %}<|im_end|>"
)


def user(text):
    return {"role": "user", "content": text}


def reply(text, **more):
    return {"role": "assistant", "content": text, **more}


def call(call_id=None, **arguments):
    function = {"name": "clock", "arguments": json.dumps(arguments)}
    return reply(None, tool_calls=[{"id": call_id, "type": "function", "function": function}])


def called(**arguments):
    return f"<tool_call>\n{json.dumps({'name': 'clock', 'arguments': arguments}, ensure_ascii=False)}\n</tool_call>"


def result(text):
    return {"role": "tool", "content": text}


ASKED, CALL = [user("Time?")], called(city="北京")
TRAJECTORY = ("Time?", f"{CALL}\n\nTool: 9:00\n\nAssistant: Nine.", "Noon.")
CONVERSATIONS = {
    "diverging": (
        {"prompt": ASKED, "chosen": [reply("Where?"), user("Here."), reply("Nine.")], "rejected": [reply("No.")]},
        ("Time?", "Where?\n\nUser: Here.\n\nAssistant: Nine.", "No."),
    ),
    "trajectory": (
        {"prompt": ASKED, "chosen": [call(city="北京"), result("9:00"), reply("Nine.")], "rejected": [reply("Noon.")]},
        TRAJECTORY,
    ),
    "shared call with two ids": (
        {side: [*ASKED, call(side, city="北京"), result("9:00"), reply(side)] for side in ("chosen", "rejected")},
        (f"User: Time?\n\nAssistant: {CALL}\n\nTool: 9:00", "chosen", "rejected"),
    ),
    "other arguments": (
        {"prompt": ASKED, "chosen": [call(city="北京")], "rejected": [call(zone=8)], "tools": TOOLS},
        (f"Tools: {json.dumps(TOOLS)}\n\nUser: Time?", CALL, called(zone=8)),
    ),
    "reasoning": (
        {"prompt": "Time?", "chosen": [reply("9", reasoning_content="Look.")], "rejected": [reply("9")]},
        ("Time?", "<think>\nLook.\n</think>\n\n9", "9"),
    ),
    "ms-swift": (
        {
            "messages": [
                *ASKED,
                {"role": "tool_call", "content": '{"name": "clock", "arguments": {"city": "北京"}}'},
                {"role": "tool_response", "content": "9:00"},
                reply("Nine."),
            ],
            "rejected_response": "Noon.",
        },
        TRAJECTORY,
    ),
    "history before whole turns": (
        {"history": [["Hi", "Hello"]], "chosen": [*ASKED, reply("9")], "rejected": [*ASKED, reply("8")]},
        ("User: Hi\n\nAssistant: Hello\n\nUser: Time?", "9", "8"),
    ),
    "two system texts": (
        {"system": "A", "prompt": [{"role": "system", "content": "B"}, *ASKED], "chosen": "9", "rejected": "8"},
        ("System: A\n\nB\n\nUser: Time?", "9", "8"),
    ),
    "a prompt that ends in a begun reply": (
        {"prompt": [*ASKED, reply("It is")], "chosen": [reply("nine.")], "rejected": [reply("noon.")]},
        ("User: Time?\n\nAssistant: It is", "nine.", "noon."),
    ),
    "a prompt column that holds the chosen side": (
        {"messages": [*ASKED, reply("9")], "chosen": "9", "rejected": "8"},
        ("Time?", "9", "8"),
    ),
    "the judged turn": (
        {f"conversation_{s}": [*ASKED, reply(s), user("Sure?"), reply("Yes.")] for s in "ab"}
        | {"winner": "b", "turn": 1},
        ("Time?", "b", "a"),
    ),
    "a list for each speaker": (
        {"prompt": ["Hi", "Time?"], "response_a": ["Hello", "9"], "response_b": ["Hello", "8"], "winner": "a"},
        ("User: Hi\n\nAssistant: Hello\n\nUser: Time?", "9", "8"),
    ),
    "reasoning in columns": (
        {"prompt": "Time?", "chosen": "9", "rejected": "8", "chosen_thinking": "Look.", "rejected_thinking": ""},
        ("Time?", "<think>\nLook.\n</think>\n\n9", "8"),
    ),
    "a history of objects, whose answer comes again": (
        {"history": [{"answer": "Yes", "question": "Hi"}], "prompt": [user("Sure?"), reply("Yes"), *ASKED]}
        | {"chosen": "9", "rejected": "8"},
        ("User: Hi\n\nAssistant: Yes\n\nUser: Sure?\n\nAssistant: Yes\n\nUser: Time?", "9", "8"),
    ),
    "a prompt beside its conversation": (
        {"prompt": "Hi", "messages": [user("Hi"), reply("Hello"), *ASKED, reply("10")], "chosen": "9", "rejected": "8"},
        ("User: Hi\n\nAssistant: Hello\n\nUser: Time?", "9", "8"),
    ),
    "an instruction and a question": (
        {"prompt": "Answer.", "question": "Time?", "document": "It is nine.", "chosen": "9", "rejected": "8"},
        ("It is nine.\nAnswer.\nTime?", "9", "8"),
    ),
    "a list of questions and one of answers": (
        {"src": ["Hi", "Time?"], "tgt": ["Hello"], "response": [["8"], ["9"]], "scores": [0, 1]},
        ("User: Hi\n\nAssistant: Hello\n\nUser: Time?", "9", "8"),
    ),
    "indented transcripts": (
        {"chosen": "Human: Code?\n\nAssistant:\n    a()\n    b()", "rejected": "Human: Code?\n\nAssistant: No."},
        ("Code?", "    a()\n    b()", "No."),
    ),
}


@pytest.mark.parametrize("suffix", [".jsonl", ".parquet", ".csv"])
@pytest.mark.parametrize("name", CONVERSATIONS)
def test_no_turn_is_lost(name, suffix):
    record, expected = CONVERSATIONS[name]
    assert pairs_in(save_records(f"a{suffix}", [record])) == [expected]


def test_content_blocks():
    chosen = [
        reply([{"type": "tool_use", "id": "t", "name": "clock", "input": {"city": "北京"}}]),
        user([{"type": "tool_result", "tool_use_id": "t", "content": [{"type": "text", "text": "9:00"}]}]),
        reply([{"type": "text", "text": "Nine."}]),
    ]
    assert pairs_in(save_records("a.json", [{"prompt": ASKED, "chosen": chosen, "rejected": "Noon."}])) == [TRAJECTORY]


def test_parquet_adds_no_argument_to_a_call():
    sides = [
        [reply("", tool_calls=[{"function": {"name": "clock", "arguments": given}}])] for given in ({"a": 1}, {"b": 2})
    ]
    records = [{"prompt": "Time?", "chosen": side, "rejected": "No."} for side in sides]
    assert pairs_in(save_records("a.parquet", records), "chosen") == [(called(a=1),), (called(b=2),)]


def test_a_named_prompt_keeps_its_system_text_and_history():
    record = {"system": "S", "history": [["Hi", "Hello"]], "ask": "Time?", "x": "9", "y": "8"}
    hints = {"prompt": "ask", "chosen": "x", "rejected": "y"}
    name = save_records("a.jsonl", [record])
    assert pairs_in(name, "prompt", hints=hints) == [("System: S\n\nUser: Hi\n\nAssistant: Hello\n\nUser: Time?",)]
    assert pairs_in(name, "prompt", hints=hints, bare_prompt=True) == [("Time?",)]


def agent_records(count):
    return [
        {
            "prompt": [user(f"Time in place {n * 7919}?<|im_end|>")],
            "chosen": [call(city=f"c{n}") | {"reasoning_content": f"Ask {n}.</s>"}, result("9:00"), reply("Nine.")],
            "rejected": [call(zone=n)] if n % 2 else [reply("Noon.")],
            "tools": TOOLS if n % 3 else None,
            "margin": n % 4 or None,
        }
        for n in range(count)
    ]


def test_the_whole_conversation_is_cleaned_counted_exported_and_restored(tokenizer):
    save_records("raw/a.jsonl", agent_records(12))
    assert export(tokenizer, export=["chat", "reply_only"], holdout=0).summary.train == 12
    table = pq.read_table("out/training_sets/chat/train.parquet")
    prompt, chosen = (values_of(table[name].combine_chunks())[1] for name in ("prompt", "chosen"))
    calls = [{"type": "function", "function": {"name": "clock", "arguments": {"city": "c1"}}}]
    assert prompt == [user("Time in place 7919?")]
    assert chosen == [reply("", reasoning_content="Ask 1.", tool_calls=calls), result("9:00"), reply("Nine.")]
    assert table["tools"].to_pylist()[:2] == [None, json.dumps(TOOLS)]
    assert table["margin"].to_pylist()[:3] == [0, 1, 2]
    assert json_of("out/length_stats.json")["quantiles"]["0.5"] > 20
    assert pairs_in("out/training_sets/chat/train.parquet", "chosen") == [
        (row["chosen"],) for row in rows_of("out/training_sets/reply_only/train.parquet")
    ]

    invoke("restore", "latest", "--raw", "raw", "--out", "out", "--to", "again")
    assert pq.read_table("again/chat/train.parquet") == table


def with_template(tokenizer, template):
    from transformers import AutoTokenizer

    loaded = AutoTokenizer.from_pretrained(tokenizer)
    loaded.chat_template = template
    loaded.save_pretrained("model")
    return loaded


def test_what_a_template_leaves_out_is_reported(tokenizer, serve):
    stripping = "{% for m in messages %}{{ m.content.split('</think>')[-1] }};{% endfor %}"
    with_template(tokenizer, stripping)
    thinking = {"prompt": "2+2?", "chosen": "<think>Add.</think>4", "rejected": "<think>Guess.</think>4"}
    save_records("a.jsonl", [thinking, *agent_records(2)])
    flags = ["--server_url", serve().url, "--data_path", "a.jsonl", "--tokenizer", "model", "--render", "chat"]
    output = invoke("eval", *flags)
    assert "leaves out reasoning and tool calls and tools, and makes both sides of 1 pair equal" in output
    assert json_of("rm_http_eval.json")["template_loss"]["pair_ids"] == [rows_of("rm_http_eval.parquet")[0]["pair_id"]]

    with_template(tokenizer, TEMPLATE)
    assert "template" not in invoke("eval", *flags)


@pytest.mark.slow
def test_trl_trains_on_the_very_text_that_is_sent_and_uses_the_margin(tokenizer, serve):
    import torch
    from datasets import load_dataset
    from transformers import AutoModelForSequenceClassification
    from trl import RewardConfig, RewardTrainer

    loaded = with_template(tokenizer, TEMPLATE)
    save_records("raw/a.jsonl", agent_records(12))
    export(tokenizer, export=["chat"], holdout=0)
    rows = load_dataset("out/training_sets", "chat", cache_dir="cache")["train"]
    model = AutoModelForSequenceClassification.from_config(tiny_config())
    config = RewardConfig("trained", use_cpu=True, bf16=False, report_to=[])
    trainer = RewardTrainer(model, config, train_dataset=rows, processing_class=loaded)

    server = serve()
    path = Path("out/training_sets/chat/train.parquet")
    invoke("eval", "--server_url", server.url, "--data_path", path, "--tokenizer", "model", "--render", "chat")
    trained_on = {loaded.decode(row[side]) for row in trainer.train_dataset for side in ("chosen_ids", "rejected_ids")}
    assert set(server.data_texts()) == trained_on
    assert all(any(part in text for text in trained_on) for part in ("[tools", "(Ask 1.)", '{"zone": 1}', "[tool]9:00"))

    batch = next(iter(trainer.get_train_dataloader()))
    without = {name: value for name, value in batch.items() if name != "margin"}
    with torch.no_grad():
        assert trainer.compute_loss(model, dict(batch)) > trainer.compute_loss(model, without) + 0.3
