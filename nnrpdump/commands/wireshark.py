import click


@click.command("wireshark")
def command() -> None:
    """Print a Lua dissector for Wireshark and tshark.

    Save it in the folder that `tshark -G folders` lists as Personal Lua Plugins.

    \b
    Examples:
      nnrpdump wireshark > ~/.local/lib/wireshark/plugins/nnrp.lua
      nnrpdump wireshark > nnrp.lua && tshark -X lua_script:nnrp.lua -r run.pcap -Y nnrp
    """
    from nnrpdump.wireshark import lua_dissector

    click.echo(lua_dissector(), nl=False)
