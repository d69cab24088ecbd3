import click

from nnrpdump.output.terminal import Terminal


def _complete(context: click.Context, parameter: click.Parameter, word: str) -> list[str]:
    from nnrpdump.filters.completion import starting_with
    from nnrpdump.reference.lookup import all_names, names_after

    return starting_with(word, all_names() if parameter.name == "name" else names_after(context.params["name"]))


# Unknown options pass, so that a value can be negative.
@click.command("explain", context_settings={"ignore_unknown_options": True})
@click.argument("name", required=False, shell_complete=_complete)
@click.argument("value", required=False, shell_complete=_complete)
def command(name: str | None, value: str | None) -> None:
    """Explain a rule, frame type, field, registry or value.

    With no NAME, print the index.

    \b
    Examples:
      nnrpdump explain CANCEL
      nnrpdump explain budget.mode
      nnrpdump explain drop_reason_code 3
      nnrpdump explain PARTIAL_RESULT.flags 0x3
    """
    from nnrpdump.reference.indexes import index_page
    from nnrpdump.reference.lookup import look_up
    from nnrpdump.reference.page import to_text

    click.echo(to_text([index_page()] if name is None else look_up(name, value), Terminal.of()))
