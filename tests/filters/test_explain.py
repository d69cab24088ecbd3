import pytest
from hypothesis import given
from hypothesis import strategies as st

from dissectors.rules.catalogue import all_rules
from nnrpdump.errors import Error
from nnrpdump.fields import all_fields
from nnrpdump.output.terminal import Terminal
from nnrpdump.reference.documents import COMMAND, documents
from nnrpdump.reference.lookup import all_names, look_up
from nnrpdump.reference.page import to_text
from tests.support import ROOT, run


def flowed(text):
    return " ".join(text.split())


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("", ["RETRY_AFTER", "frame.meta-len", "drop_reason_code"]),
        ("CANCEL", ["frame type 0x30", "32 bytes", "16 u16 reason_code", "1=user_cancelled"]),
        ("0x30", ["CANCEL frame type"]),
        ("type 48", ["CANCEL frame type"]),
        ("0x7f", ["frame.unknown-type"]),
        ("0x10002", ["profile_unsupported"]),
        ("capture", ["capture.gap warning", "capture.cut warning"]),
        ("frame.reserved", ["frame.reserved-flag", "frame.reserved-value"]),
        ("Frame.Magic:", ["frame.magic error"]),
        ("drop_reason_code", ["3 peer_cancelled", "0x8000 to 0xffff", "SUPERSEDE"]),
        ("drop_reason_code 3", ["3 = peer_cancelled"]),
        ("drop_reason_code Peer_Cancelled", ["3 = peer_cancelled"]),
        ("drop_reason_code 99", ["reserved"]),
        ("drop_reason_code 0x8001", ["private"]),
        ("drop_reason_code 70000", ["does not fit a u16"]),
        ("priority_delta -3", ["-3"]),
        ("percent_x100 10001", ["not allowed"]),
        ("user_cancelled", ["1 = user_cancelled", "meta.reason_code of CANCEL"]),
        ("final", ["0x01 = final", "0x04 = final"]),
        ("nnrp.meta.flags", ["0x01=replace", "0x04=final"]),
        ("header.flags 0x48", ["eos; 0x40 is reserved"]),
        ("BUDGET_UPDATE.flags replace|increment", ["0x03 = replace, increment"]),
        ("cancel flags", ["0x02 hard_abort_allowed"]),
        ("body.payloads[0].stream_semantics", ["2 append"]),
        ("typed_payload_descriptor", ["layout of 24 bytes"]),
        ("time_relative", ["first packet"]),
        (
            "CachePolicyOptions",
            ["local to an SDK", "no wire form", "CACHE_REFERENCE", "CACHE_MISS", "CACHE_INVALIDATE"],
        ),
    ],
)
def test_what_is_said(arguments, words):
    outcome = run("explain", *arguments.split())
    assert outcome.exit_code == 0
    assert [word for word in words if word not in flowed(outcome.stdout)] == []


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("CANCLE", "did you mean CANCEL?"),
        ("frame.metalen", "did you mean frame.meta-len?"),
        ("CANCEL.reason", "did you mean reason_code?"),
        ("drop_reason_code peer_canceled", "did you mean peer_cancelled?"),
        ("drop_reason_cod 3", "did you mean drop_reason_code?"),
        ("frame.magic 3", "no values"),
        ("\x1b[2J", "\\x1b[2J"),
    ],
)
def test_an_unknown_name(arguments, words):
    outcome = run("explain", *arguments.split())
    assert (outcome.exit_code, outcome.stdout) == (2, "")
    assert words in outcome.stderr


def test_every_name_has_a_page_that_fits_80_columns():
    for name in {*all_names(), *all_fields()}:
        lines = to_text(look_up(name), Terminal(width=80)).splitlines()
        assert [line for line in lines if len(line) > 80] == [], name


def test_a_rule_is_explained_in_its_own_words():
    for rule in all_rules().values():
        assert flowed(rule.explanation) in flowed(to_text(look_up(rule.name), Terminal()))


_WORDS = st.sampled_from(["CANCEL", "meta.flags", "type", "role", "deadline_unix_ms", "-1", "9" * 19]) | st.text(
    max_size=5
)


@given(name=_WORDS, value=st.none() | _WORDS)
def test_any_name_gives_a_page_or_one_line(name, value):
    try:
        assert to_text(look_up(name, value), Terminal()).replace("\n", "").isprintable()
    except Error as error:
        assert str(error).isprintable()


@pytest.mark.parametrize("name", documents())
def test_the_generated_page_is_current(name):
    is_current = (ROOT / "docs" / name).read_text("utf-8") == documents()[name]
    assert is_current, f"docs/{name} is stale; run `{COMMAND}`"
