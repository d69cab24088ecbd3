"""A TCP client whose second submit sets a reserved header flag. Exits with 0 if the server then hangs up silently.

The native runtime will not send such a frame, so this one is built on the SDK's pure Python codecs and adapter.
"""

import argparse
import asyncio
import dataclasses
from urllib.parse import urlsplit

from nnrp.adapters import NnrpTcpConnection, connect_tcp
from nnrp.adapters.tcp import NnrpTcpConnectionClosedError
from nnrp.core import ClientHelloMetadata, HeaderFlags, MessageType, NnrpPacket, SessionOpenMetadata, WireFormat
from nnrp.schema import TOKEN_DELTA_SCHEMA_ID, TOKEN_DELTA_SCHEMA_VERSION, StandardProfile

from tests.peers import ABANDONED_QUESTION, ANSWER_PIECES, ANSWERED_OPERATION, CANCELLED_OPERATION, QUESTION
from tests.peers.client import prompt

RESERVED_HEADER_FLAG = 0x40
TIMEOUT_SECONDS = 10


def packed(layout: type, **values: int) -> bytes:
    zeros = {field.name: 0 for field in dataclasses.fields(layout)}
    return layout(**(zeros | values)).pack()


# The native client's values, so that the fault is the first thing to differ from a sound run.
HELLO = packed(
    ClientHelloMetadata,
    min_version_major=1,
    max_version_major=1,
    supported_wire_format_bitmap=0x1,
    supported_profile_bitmap=0x3,
    supported_payload_kind_bitmap=0x73,
    max_lane_count=1,
    latency_budget_ms=500,
)
OPEN = packed(
    SessionOpenMetadata,
    profile_id=StandardProfile.TOKEN,
    priority_class=1,
    schema_id=TOKEN_DELTA_SCHEMA_ID,
    schema_version=TOKEN_DELTA_SCHEMA_VERSION,
    default_deadline_ms=500,
    max_in_flight_operations=4,
    lease_ttl_hint_ms=30_000,
)


def frame(frame_type: MessageType, metadata: bytes, body: bytes = b"", **header: int) -> NnrpPacket:
    return NnrpPacket.build(
        version_major=1, wire_format=WireFormat.CURRENT, msg_type=frame_type, metadata=metadata, body=body, **header
    )


async def submit(connection: NnrpTcpConnection, operation_id: int, text: str, **header: int) -> None:
    request = prompt(operation_id, header["frame_id"], text)
    await connection.send_submit_packet(
        frame(MessageType.FRAME_SUBMIT, request.metadata.pack(), request.body, **header)
    )


async def converse(host: str, port: int) -> None:
    async with asyncio.timeout(TIMEOUT_SECONDS), connect_tcp(host, port) as connection:
        await connection.send_control_packet(frame(MessageType.CLIENT_HELLO, HELLO))
        await connection.receive_control_packet()
        await connection.send_control_packet(frame(MessageType.SESSION_OPEN, OPEN))
        session_id = (await connection.receive_control_packet()).header.session_id

        await submit(connection, ANSWERED_OPERATION, QUESTION, session_id=session_id, frame_id=1)
        for _progress_or_partial in range(1 + len(ANSWER_PIECES)):
            await connection.receive_control_packet()
        await connection.receive_result_packet()

        flags = HeaderFlags(RESERVED_HEADER_FLAG)
        await submit(
            connection, CANCELLED_OPERATION, ABANDONED_QUESTION, session_id=session_id, frame_id=2, flags=flags
        )
        try:
            answer = await connection.receive_control_packet()
        except NnrpTcpConnectionClosedError:
            return
        raise SystemExit(f"expected the server to hang up, received {answer.header.msg_type.name}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url", type=urlsplit, help="tcp://HOST:PORT")
    url = parser.parse_args().url
    asyncio.run(converse(url.hostname, url.port))


if __name__ == "__main__":
    main()
