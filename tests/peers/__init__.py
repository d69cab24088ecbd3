"""Real peers, built on the official SDK's native runtime, and what they say to each other.

Each side waits for the other's turn, so the frames have one order on every carrier and in every run.
"""

CARRIERS = ("tcp", "tls", "ws", "wss", "unix", "quic")
ENCRYPTED_CARRIERS = ("tls", "wss", "quic")

# The server's first line on stdout is this word, a space and its URL.
READY = "listening"

QUESTION = "why is the sky blue?"
ANSWER_PIECES = ("Air scatters ", "blue light ", "more than ", "red.")
ANSWER = "".join(ANSWER_PIECES)
ABANDONED_QUESTION = "now explain it in a sonnet"

# Unlike the frame ids (1 and 2), so that a test notices if the two are mixed up.
ANSWERED_OPERATION = 101
CANCELLED_OPERATION = 102

CONVERSATION = (
    ("client", "CLIENT_HELLO"),
    ("server", "SERVER_HELLO_ACK"),
    ("client", "SESSION_OPEN"),
    ("server", "SESSION_OPEN_ACK"),
    ("client", "FRAME_SUBMIT"),
    ("server", "PROGRESS"),
    *(("server", "PARTIAL_RESULT") for _ in ANSWER_PIECES),
    ("server", "RESULT_PUSH"),
    ("client", "FRAME_SUBMIT"),
    ("server", "PROGRESS"),
    ("client", "CANCEL"),
    ("server", "RESULT_DROP_REASON"),
    ("client", "SESSION_CLOSE"),
    ("server", "SESSION_CLOSE_ACK"),
)
CLIENT_FRAMES = tuple(frame_type for sender, frame_type in CONVERSATION if sender == "client")
SERVER_FRAMES = tuple(frame_type for sender, frame_type in CONVERSATION if sender == "server")
