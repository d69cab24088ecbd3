from pathlib import Path

import click

from nnrpdump.reference.documents import documents


@click.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
def main(folder: Path) -> None:
    """Write rules.md and frames.md in FOLDER."""
    for name, text in documents().items():
        (folder / name).write_text(text, "utf-8", newline="\n")


main()
