"""A finding says what was found and what would have been right."""

import pytest

from tests.across.talk import about, during, say
from tests.support import C, S, dissect


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (
            about("CANCEL", flags=4),
            "flags is 0x04, which is reserved; expected only cooperative_allowed or hard_abort_allowed",
        ),
        (about("SUPERSEDE", flags=7), "flags is 0x07, of which 0x06 is reserved; expected only abort_old"),
        (
            about("RESULT_DROP_REASON", side=C, drop_reason_code=786),
            "drop_reason_code is 786 (reserved); expected 1 (deadline_expired) to 9 (conformance_injection), "
            "or a private value from 0x8000",
        ),
        (
            say(S, "BACKPRESSURE", pressure_level=4),
            "pressure_level is 4 (reserved); expected 1 (soft), 2 (hard), 3 (paused), or a private value from 0x8000",
        ),
    ],
    ids=["only reserved bits", "some reserved bits", "a range without 0", "a list without 0"],
)
def test_a_reserved_value_is_told_apart_from_the_allowed_ones(step, message):
    assert [finding.message for record in dissect(during(step)) for finding in record.findings] == [message]
