from pathlib import Path

import click

from rm_pipeline.cli.options import spellings, with_settings
from rm_pipeline.settings import EndpointSettings, EvaluationSettings, ReadingSettings, Settings, TextSettings


@click.command("eval")
@click.option(*spellings("data_path"), required=True, type=Path, help="File of pairs.")
@click.option(*spellings("prompt_key"), help="Prompt column. Default: chosen_prompt or prompt.")
@click.option(*spellings("chosen_key"), help="Column of the better reply. Default: chosen.")
@click.option(*spellings("rejected_key"), help="Column of the worse reply. Default: reject or rejected.")
@click.option(*spellings("save_csv"), default="rm_http_eval.csv", type=Path, show_default=True, help="Where scores go.")
@click.option(*spellings("print_each"), is_flag=True, help="Print each pair's scores.")
@with_settings(
    EndpointSettings, EvaluationSettings, TextSettings, ReadingSettings, without=["ignore"], view="with_prompt", sep=""
)
def command(settings: Settings, data_path: Path, save_csv: Path, print_each: bool, **keys: str | None) -> None:
    from rm_pipeline.cli.summary import evaluation_line, per_pair_lines
    from rm_pipeline.evaluation.single_file import evaluate_file

    if not settings.server_url:
        raise click.UsageError("Missing option '--server_url'.")
    roles = {"prompt": keys["prompt_key"], "chosen": keys["chosen_key"], "rejected": keys["rejected_key"]}
    scores, summary = evaluate_file(data_path, {role: name for role, name in roles.items() if name}, save_csv, settings)
    if print_each:
        click.echo("\n".join(per_pair_lines(scores.tolist())))
    click.echo(evaluation_line(summary))
    click.echo("Mean chosen {mean_chosen:.4f}, rejected {mean_rejected:.4f}, delta {mean_delta:.4f}".format(**summary))
    click.echo(f"Saved to {save_csv}, with a .json and a .parquet beside it")
