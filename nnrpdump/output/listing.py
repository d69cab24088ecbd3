"""Shows a capture's records and, for -w, saves them."""

from collections.abc import Iterable
from contextlib import ExitStack

from dissectors.carriers.network import Packet
from dissectors.records import Event, Record
from nnrpdump.capture import Capture
from nnrpdump.output.display import Display


def list_records(capture: Capture, batches: Iterable[list[Record]], display: Display, *, live: bool = False) -> None:
    """-w copies the packets as they are. Where only some frames are wanted, or there are no packets, it makes new ones.

    A live capture keeps its packets under -c too, since they are then simply all that was captured.
    """
    view = display.view
    with ExitStack() as stack:
        synthesizer = None
        if view.write:
            from nnrpdump.writing.containers import packet_file
            from nnrpdump.writing.synthesis import Synthesizer

            writer = stack.enter_context(packet_file(view.write, capture.source.inputs))
            choosing = view.matches is not None or (view.count is not None and not live)
            synthesizer = Synthesizer(writer, excerpt=choosing)

            def copy(packets: list[Packet]) -> None:
                for packet in packets:
                    writer.write(packet)

            capture.on_packets = None if choosing else copy
        for batch in batches:
            chosen = display.select(batch)
            if synthesizer:
                for record in chosen:
                    if not capture.on_packets or record.packet is None:
                        synthesizer.write(record)
                for record in batch:
                    if isinstance(record, Event) and record.kind == "end" and record.conn:
                        synthesizer.forget(record.conn)
            display.print(chosen)
            if display.is_full:
                return
