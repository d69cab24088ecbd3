"""The SDK's native client. Prints the type of each frame that the runtime hands it."""

import argparse
import asyncio
import signal
from pathlib import Path
from urllib.parse import urlsplit

from nnrp.client.native import (
    NativeClientConnection,
    NativeClientOptions,
    NativeClientProviderRoute,
    connect_native_client_connection,
)
from nnrp.client.transport import (
    SubmitIdentity,
    SubmitPolicy,
    SubmitRequest,
    TokenChunk,
    TokenSubmitInput,
    TypedPayloadInputFrame,
    TypedPayloadSubmitInput,
)
from nnrp.core import PayloadKind
from nnrp.native import NativeRuntimeSession, NativeTransportClientSecurity
from nnrp.runtime import ControlRequestMetadata, NativeRuntimeEvent, RuntimeRole
from nnrp.schema import StreamSemantics, TypedPayloadDescriptorFlags

from tests.peers import (
    ABANDONED_QUESTION,
    ANSWER,
    ANSWER_PIECES,
    ANSWERED_OPERATION,
    CANCELLED_OPERATION,
    QUESTION,
    chat,
)
from tests.peers.certificate import SERVER_NAME
from tests.peers.route import APPLICATION_ENDPOINT, parse_route

USER_CANCELLED = 1
COOPERATIVE_ALLOWED = 0x1


async def receive(session: NativeRuntimeSession, expected: str, ending: bytes = b"") -> None:
    """Wait for the next frame, and insist on its type and on how its body ends."""
    event = await session.next_event()
    # The runtime reports its own changes of state in the same queue.
    while not isinstance(event, NativeRuntimeEvent):
        event = await session.next_event()
    received = event.header.message_type.name
    print(received, flush=True)
    if received != expected or not event.tail.body.endswith(ending):
        raise SystemExit(f"expected {expected} ending in {ending!r}, received {received} with {event.tail.body!r}")


def prompt(operation_id: int, frame_id: int, text: str) -> SubmitRequest:
    chunk = TokenChunk(text.encode(), TypedPayloadDescriptorFlags.TERMINAL)
    return SubmitRequest.token(TokenSubmitInput(SubmitIdentity(operation_id, frame_id), SubmitPolicy(), (chunk,)))


async def ask_for_tokens(session: NativeRuntimeSession) -> None:
    session.submit(prompt(ANSWERED_OPERATION, 1, QUESTION))
    await receive(session, "PROGRESS")
    for piece in ANSWER_PIECES:
        await receive(session, "PARTIAL_RESULT", piece.encode())
    await receive(session, "RESULT_PUSH", ANSWER.encode())

    session.submit(prompt(CANCELLED_OPERATION, 2, ABANDONED_QUESTION))
    await receive(session, "PROGRESS")
    session.cancel_operation(
        ControlRequestMetadata(
            operation_id=CANCELLED_OPERATION,
            control_sequence=1,
            reason_code=USER_CANCELLED,
            source_role=RuntimeRole.CLIENT,
            flags=COOPERATIVE_ALLOWED,
            diagnostic_bytes=0,
        )
    )
    await receive(session, "RESULT_DROP_REASON")


async def ask_for_chat(session: NativeRuntimeSession) -> None:
    request = TypedPayloadInputFrame(
        profile_id=0,
        payload_kind=PayloadKind.STRUCTURED_EVENT,
        payload=chat.REQUEST,
        stream_semantics=StreamSemantics.SNAPSHOT,
    )
    identity = SubmitIdentity(ANSWERED_OPERATION, frame_id=1)
    session.submit(SubmitRequest.typed_payload(TypedPayloadSubmitInput(identity, SubmitPolicy(), (request,))))
    for event in chat.STREAMED_EVENTS:
        await receive(session, "PARTIAL_RESULT", event)
    await receive(session, "RESULT_PUSH", chat.TERMINAL_EVENT)


CONVERSATIONS = {"tokens": ask_for_tokens, "openai": ask_for_chat}


async def converse(connection: NativeClientConnection, conversation: str) -> None:
    session = await connection.open_session()
    await CONVERSATIONS[conversation](session)
    session.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url", help="where to connect: the server, or a relay in front of it")
    parser.add_argument("--cert", type=Path, help="the one certificate to trust, DER")
    parser.add_argument("--conversation", choices=CONVERSATIONS, default="tokens")
    parser.add_argument("--timeout", type=int, default=30, help="seconds for the whole conversation")
    arguments = parser.parse_args()

    route = parse_route(arguments.url)
    security = None
    if route.encrypted:
        if not arguments.cert:
            parser.error("this carrier needs --cert")
        # Its WebSocket carrier refuses to connect if the name is not the URL's host.
        server_name = urlsplit(route.locator).hostname if route.provider == "websocket" else SERVER_NAME
        security = NativeTransportClientSecurity(server_name, arguments.cert.read_bytes())
    # Opening and closing a session take no timeout and block in native code, where only a signal reaches.
    signal.alarm(arguments.timeout)
    routes = {route.provider: NativeClientProviderRoute(route.locator, security)}
    with connect_native_client_connection(NativeClientOptions(APPLICATION_ENDPOINT, routes, route.policy)) as link:
        asyncio.run(converse(link, arguments.conversation))


if __name__ == "__main__":
    main()
