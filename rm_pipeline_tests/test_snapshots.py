import random
import shutil
from pathlib import Path

import pytest

from rm_pipeline_tests.support import export, invoke, json_of, rows_of, sample_rows, some_pairs, write_pairs


@pytest.fixture
def publish(tokenizer):
    return lambda **chosen: export(tokenizer, **chosen).summary.snapshot


def command(*arguments, **options):
    return invoke(*arguments, "--out", "out", **options)


def contents(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {
        path.relative_to(folder): rows_of(path) if path.suffix == ".parquet" else path.read_text() for path in files
    }


def test_a_snapshot_is_restored_after_its_raw_files_and_the_cache_are_gone(publish):
    dialogue = "System: Be brief.\n\nUser: Hi\n\nAssistant:"
    write_pairs(
        "raw/a.parquet", [(dialogue, "Hello", "Bye"), *some_pairs(2500), ("question a1!", "good a1 yes", "bad a1")]
    )
    exports = {"export": ["chat", "with_prompt"], "sep": "答：", "quantile": 0.8}
    first = publish(**exports)
    expected = contents("out/training_sets")
    assert json_of("out/training_sets/chat/rm_pipeline.json")["snapshot"] == first
    write_pairs("raw/a.parquet", some_pairs(3000)[::-2])
    second = publish()
    later = contents("out/training_sets")
    for folder in ("raw", "out/.rm-cache"):
        shutil.rmtree(folder)

    assert [line.split()[0] for line in command("snapshots").splitlines()[1:]] == [first, second]
    command("restore", first[:6], "--to", "then")
    command("restore", "latest", "--to", "now")
    assert (contents("then"), contents("now")) == (expected, later)
    assert "then is not empty" in command("restore", second, "--to", "then", expect=1)
    assert "no snapshot named nonsense" in command("restore", "nonsense", "--to", "x", expect=1)

    for pack in Path("out/snapshots/packs").iterdir():
        pack.write_bytes(pack.read_bytes()[:-1] + b"?")
    assert "is damaged" in command("restore", first, "--to", "x", expect=1)


def test_diff_says_which_pairs_came_went_or_changed_and_why(publish):
    pairs = some_pairs(12)
    write_pairs("raw/kept.parquet", pairs[:5])
    write_pairs("raw/old-name.parquet", pairs[5:8])
    write_pairs("raw/gone.parquet", pairs[8:10])
    first = publish(holdout=0)
    ids = [row["pair_id"] for row in rows_of("out/training_sets/reply_only/train.parquet")]

    def flipped(prompt, chosen, reject):
        return prompt, reject, chosen

    write_pairs("raw/kept.parquet", [flipped(*pairs[0]), *pairs[1:4]])
    write_pairs("raw/new.parquet", [flipped(*pairs[1]), *pairs[10:]])
    Path("raw/old-name.parquet").rename("raw/new-name.parquet")
    Path("raw/gone.parquet").unlink()
    second = publish(holdout=0, near_duplicates=0.9)
    output = " ".join(command("diff", first, second).split())
    for expected in [
        "2 came, 4 went, 1 changed",
        "old-name.parquet renamed to new-name.parquet",
        "near_duplicates 0.8 -> 0.9",
        "Came 2 to train, with new.parquet",
        f"Changed 1 in train, the label was flipped {ids[2]} kept.parquet, index 0",
        f"Went 1 from train, now dropped as contradiction {ids[3]}",
        f"Went 1 from train, no longer in kept.parquet {ids[6]}",
        "Went 2 from train, with gone.parquet",
    ]:
        assert expected in output
    assert "0 came, 0 went, 0 changed" in command("diff", "latest", "latest")


def test_ten_weeks_of_one_growing_file_take_little_more_room_than_one(publish):
    generator = random.Random(0)
    text = "".join(row["chosen"] or "" for row in sample_rows())
    pairs = [tuple("".join(generator.choices(text, k=size)) for size in (20, 40, 40)) for _ in range(2500)]

    def room():
        files = (path for name in ("snapshots", "split_record") for path in Path("out", name).rglob("*"))
        return sum(path.stat().st_size for path in files if path.is_file())

    rooms = []
    for week in range(10):
        write_pairs("raw/all.parquet", pairs[: round(2000 * 1.02**week)])
        publish(quantile=0.95)
        rooms.append(room())
    assert len(command("snapshots").splitlines()) == 11
    assert rooms[-1] < 1.5 * rooms[0]


def test_the_last_few_are_kept_and_any_that_an_evaluated_model_names(publish, tokenizer, serve):
    write_pairs("raw/a.parquet", some_pairs(20))
    named = publish()
    shutil.copytree(tokenizer, "checkpoint")
    shutil.copy("out/training_sets/reply_only/rm_pipeline.json", "checkpoint")
    flags = ["--raw", "raw", "--tokenizer", tokenizer, "--quantile", "1"]
    command("run", *flags, "--until", "http_eval", "--server-url", f"{serve().url},model_tokenizer=checkpoint")
    elsewhere = ["--out", "other", "--holdout", "0.5", "--server-url", f"{serve().url},model_tokenizer=checkpoint"]
    assert "may have seen this holdout" in invoke("run", *flags, "--until", "http_eval", *elsewhere)
    later = []
    for week in "bcde":
        write_pairs("raw/a.parquet", some_pairs(20, week))
        later.append(publish(keep_snapshots=2))
    assert [line.split()[0] for line in command("snapshots").splitlines()[1:]] == [named, *later[2:]]
    assert len(list(Path("out/snapshots/packs").iterdir())) == 3
    command("restore", named, "--to", "then")
