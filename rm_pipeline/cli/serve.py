import click

from rm_pipeline.cli.options import with_settings
from rm_pipeline.settings import RewardSettings, Settings


@click.command("serve")
@click.option("--model", type=click.Choice(["rules"]), default="rules", show_default=True, help="What to serve.")
@click.option("--host", default="127.0.0.1", show_default=True, help="Address to listen on.")
@click.option("--port", type=click.IntRange(0, 65535), default=5000, show_default=True, help="0 takes a free one.")
@with_settings(RewardSettings)
def command(settings: Settings, model: str, host: str, port: int) -> None:
    from rm_pipeline.serving.server import listen, rule_app, server_for

    with listen(host, port) as listener:
        click.echo(f"Serving {model} at http://{host}:{listener.getsockname()[1]}/get_reward")
        server_for(rule_app(settings)).run([listener])
