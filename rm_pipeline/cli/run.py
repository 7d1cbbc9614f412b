import click

from rm_pipeline.cli.options import with_settings
from rm_pipeline.settings import ASSET_NAMES, PipelineSettings, Settings


@click.command("run")
@click.option(
    "--until", type=click.Choice(ASSET_NAMES), metavar="ASSET", help=f"Stop after one of: {', '.join(ASSET_NAMES)}."
)
@with_settings(PipelineSettings)
def command(settings: Settings, until: str | None) -> None:
    if settings.require != "nothing" and until not in (None, "model_comparison", "report"):
        raise click.UsageError(f"--require needs a verdict, and --until {until} stops before there is one.")

    from rm_pipeline.cli.warm_up import start_loading_tokenizer

    start_loading_tokenizer(settings)

    from rm_pipeline.cli.summary import enforce, run_summary
    from rm_pipeline.orchestration.runner import run_pipeline

    outcome = run_pipeline(settings, until)
    click.echo(run_summary(settings, outcome.facts, outcome.warnings))
    if comparison := outcome.facts.get("model_comparison"):
        enforce(comparison, settings)
