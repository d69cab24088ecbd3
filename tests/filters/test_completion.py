import pytest
from click.shell_completion import ShellComplete

from nnrpdump.cli import cli
from nnrpdump.filters import complete


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("sev", ["severity"]),
        ("op == 1 && !(meta.miss", ["meta.miss_reason"]),
        ("nnrp.header.tr", ["nnrp.header.trace_id"]),
        ("op and upp", ["upper("]),
        ("type == can", ["CANCEL"]),
        ('type eq "PO', ["PONG"]),
        ("sender != ", ["client", "server"]),
        ("reason_code in {shutdown, sup", ["superseded"]),
        ("type not in {PING..PO", ["PONG"]),
        ("meta.flags & fin", ["final"]),
        ("flags & eos|ret", ["retransmit", "retryable", "retryable_now", "retry_after_required"]),
        ("flags & final && sen", ["sender"]),
        ("rule == frame.reserved-fl", ["frame.reserved-flag"]),
        ("length > meta_l", ["meta_len"]),
        ("body con", ["contains"]),
        ('body contains "x" an', ["and"]),
        ('body contains "ty', []),
    ],
)
def test_the_last_word(text, expected):
    assert sorted(complete(text)) == sorted(expected)


@pytest.mark.parametrize(
    ("before", "word", "expected"),
    [
        (["read", "-e"], "meta.miss", ["meta.miss_reason"]),
        (["read", "-Y", "bad filter", "-e"], "sev", ["severity"]),
        (["read", "-Y"], "op == 1 && type == CAN", ["op == 1 && type == CANCEL"]),
        (["explain"], "frame.reserved-fl", ["frame.reserved-flag"]),
        (["explain"], "cachepolicyo", ["CachePolicyOptions"]),
        (["explain", "drop_reason_code"], "pe", ["peer_cancelled"]),
        (["explain", "CANCEL"], "rea", ["reason_code"]),
    ],
)
def test_in_a_shell(before, word, expected):
    shell = ShellComplete(cli, {}, "nnrpdump", "_NNRPDUMP_COMPLETE")
    assert [item.value for item in shell.get_completions(before, word)] == expected
