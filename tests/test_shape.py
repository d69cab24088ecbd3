"""What docs/design.md promises of the code's shape."""

import ast
import re
import subprocess
import sys

from tests.support import ROOT

_WITH_A_NEW_TYPE = """
import sys
from dissectors.protocol.layout import *
from dissectors.protocol.message import *
{declaration}
from nnrpdump.cli import main
main()
"""


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module.partition(".")[0]


def test_the_dissectors_know_no_file_socket_or_terminal():
    outside = {"nnrpdump", "click", "rich", "scapy", "textual", "socket", "asyncio", "os", "pathlib"}
    assert {name for path in (ROOT / "dissectors").rglob("*.py") for name in imports(path)} & outside == set()


def test_scapy_stays_in_two_modules():
    users = [path.name for path in (ROOT / "nnrpdump").rglob("*.py") if "scapy" in imports(path)]
    assert sorted(users) == ["interfaces.py", "scapy_layer.py"]


def test_a_new_frame_type_takes_one_declaration(tmp_path):
    declaration = re.search(r"```text\n(HEARTBEAT.*?)```", (ROOT / "docs" / "design.md").read_text(), re.S)[1]

    def run(*arguments, stdin=""):
        command = [sys.executable, "-c", _WITH_A_NEW_TYPE.format(declaration=declaration), *arguments]
        return subprocess.run(command, input=stdin, capture_output=True, text=True, cwd=ROOT).stdout

    record = '{"type": "HEARTBEAT", "meta": {"operation_id": 5, "interval_ms": 250, "reserved": 1}}'
    run("encode", "--force", "-o", tmp_path / "beat.bin", stdin=record)
    shown = run("read", tmp_path / "beat.bin", "-Y", "type == HEARTBEAT && interval_ms == 250")
    assert re.search(r"HEARTBEAT +op=5 250ms\n +error frame.reserved-field", shown)
    assert "When the next one is due" in run("explain", "HEARTBEAT")
    assert "HEARTBEAT" in run("wireshark")
