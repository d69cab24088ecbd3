"""Each operation in words: how it ended, how long its parts took, and what it streamed."""

from collections.abc import Iterator

from dissectors import text
from dissectors.bodies import content
from nnrpdump.output.terminal import Terminal
from nnrpdump.timeline.model import OUTCOME_STYLES, Operation, elapsed

_INDENT = 4
_VALUE_AT = _INDENT + len("first result  ")


def title(operation: Operation) -> str:
    return f"frame {operation.frame_id}" if operation.id is None else f"op {operation.id}"


def account(operation: Operation, terminal: Terminal) -> Iterator[str]:
    paint = terminal.paint
    submit = f"submitted at #{operation.submit.number}" if operation.submit else "submit not captured"
    took = "" if operation.duration is None else f" after {text.duration(operation.duration)}"
    outcome = paint(operation.outcome, OUTCOME_STYLES[operation.outcome])
    name = title(operation)
    rest = terminal.fit(f"{took}; session {operation.session.id}, {submit}", len(name + operation.outcome) + 4)
    yield f"  {paint(name, 'bold')}  {outcome}{rest}\n"
    for label, words in _facts(operation):
        lines = f"\n{'':{_VALUE_AT}}".join(terminal.wrap(words, _VALUE_AT) if len(words) > 40 else [words])
        yield f"{'':{_INDENT}}{paint(label.ljust(_VALUE_AT - _INDENT), 'dim')}{lines}\n"


def _facts(operation: Operation) -> Iterator[tuple[str, str]]:
    if first := operation.first_result:
        wait = operation.time_to_first_result
        yield "first result", f"#{first.number}" if wait is None else f"{text.duration(wait)}, at #{first.number}"
    if operation.gap is not None:
        yield "longest gap", f"{text.duration(operation.gap)}, before #{operation.gap_before}"
    if cancel := operation.cancel:
        yield "cancel", f"#{cancel.at.number} {cancel.name} {cancel.detail}".rstrip() + _stop(operation)
    if operation.answer:
        yield "end", f"#{operation.answer.number} {operation.cause}"
    else:
        silence = elapsed(operation.last, operation.end)
        since = f", {text.duration(silence)} after #{operation.last.number}" if silence else ""
        yield "end", f"none {'seen' if operation.outcome == 'unknown' else 'sent'}; {operation.cause}{since}"
    if operation.lossy:
        yield "caution", "the capture may lack some of its frames"
    if operation.partials:
        yield from _streamed(operation)


def _stop(operation: Operation) -> str:
    stop, late = operation.cancel_to_stop, operation.partials_after_cancel
    words = "" if stop is None else f"; stopped {text.duration(stop)} later"
    return f"{words}; {text.plural(late, 'more partial result')} came" if late else words


def _streamed(operation: Operation) -> Iterator[tuple[str, str]]:
    data, total = operation.streamed(), operation.details.text_bytes if operation.details else 0
    count = text.plural(operation.partials, "partial result")
    # A lost piece can take half a character with it.
    if not (data and content.is_text(data.decode(errors="ignore").encode() if operation.lossy else data)):
        yield "streamed", f"{count}, {text.size(total)} that is not text" if data else f"{count}, no text"
        return
    shown = f"; the first {text.size(len(data))} follows" if total > len(data) else ""
    yield "streamed", f"{count}, {text.size(total)} of text{shown}"
    for index, line in enumerate(f'"{content.decode(data)}"'.replace("\r\n", "\n").split("\n")):
        yield "" if index else "text", content.spell(line)
