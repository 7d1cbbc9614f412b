from pathlib import Path

import click

FILES = {"verl": "verl_reward.py", "openrlhf-rules": "openrlhf_rules.py", "openrlhf-guarded": "openrlhf_guarded.py"}


@click.command("path")
@click.argument("adapter", type=click.Choice(list(FILES)))
def command(adapter: str) -> None:
    click.echo(Path(__file__).parents[1] / "trainers" / FILES[adapter])
