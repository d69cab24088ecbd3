"""The same question and answer in the openai-compatible/1 profile."""

import json

from tests.peers import ANSWER, ANSWER_PIECES, QUESTION

MODEL = "tiny-chat"
USAGE = {"prompt_tokens": 6, "completion_tokens": 8, "total_tokens": 14}


def compact(document: dict[str, object]) -> bytes:
    return json.dumps(document, separators=(",", ":")).encode()


REQUEST = compact(
    {
        "schema_version": "openai-compatible/1",
        "operation": "chat.completions.create",
        "request_id": "req-1",
        "body": {"model": MODEL, "messages": [{"role": "user", "content": QUESTION}], "stream": True},
    }
)
STREAMED_EVENTS = (
    *(compact({"type": "response.output_text.delta", "index": 0, "delta": piece}) for piece in ANSWER_PIECES),
    compact({"type": "response.usage", "usage": USAGE}),
)
TERMINAL_EVENT = compact(
    {
        "type": "response.completed",
        "body": {
            "id": "chatcmpl-1",
            "object": "chat.completion",
            "model": MODEL,
            "choices": [{"index": 0, "message": {"role": "assistant", "content": ANSWER}, "finish_reason": "stop"}],
            "usage": USAGE,
        },
    }
)
