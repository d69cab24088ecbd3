"""The option that limits how long `sniff` and `proxy` run."""

import math

import click


def _seconds(context: click.Context, parameter: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    try:
        seconds = float(text.strip().lower().removeprefix("duration:").removesuffix("s"))
    except ValueError:
        seconds = math.nan
    if not seconds > 0:
        raise click.BadParameter("expected seconds above 0, as in --duration 30 or -a duration:30")
    return seconds


duration_option = click.option(
    "-a",
    "--duration",
    metavar="SECONDS",
    callback=_seconds,
    help="Stop after this long. Wireshark's `-a duration:N` works too.",
)
