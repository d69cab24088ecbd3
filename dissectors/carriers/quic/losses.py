"""Which of one peer's QUIC packets the capture lacks.

A packet number that was not seen is most often a packet that the network lost, or that was never sent. Only when the
other peer acknowledges it is it the capture's loss.
"""

from typing import NamedTuple

from aioquic.quic.rangeset import RangeSet

from dissectors.carriers.context import Stamp

_RANGES_KEPT = 256


class Lost(NamedTuple):
    numbers: range
    stamp: Stamp  # just before the packet that acknowledged them, as that can hold their answer too


class Losses:
    def __init__(self) -> None:
        self.expected = 0  # the number after the highest seen
        self.pending: list[Lost] = []
        self.accounted = 0  # losses below this number have been dealt with
        self._unseen = RangeSet()  # below `expected`
        self._acknowledged = RangeSet()  # the numbers in `pending`

    def is_new(self, number: int) -> bool:
        if number > self.expected:
            self._unseen.add(self.expected, number)
            if len(self._unseen) > _RANGES_KEPT:
                self._unseen.shift()
        elif number < self.expected:
            if number not in self._unseen:
                return False
            self._unseen.subtract(number, number + 1)
            return True
        self.expected = number + 1
        return True

    def lacks_any_after(self, number: int) -> bool:
        return bool(len(self._unseen)) and self._unseen.stop > number

    def acknowledge(self, first: int, last: int, stamp: Stamp) -> None:
        if last < self.expected and not self.lacks_any_after(max(first, self.accounted)):
            return
        first, news = max(first, self.accounted), RangeSet()
        for unseen in (*self._unseen, range(self.expected, last + 1)):
            if (start := max(first, unseen.start)) < (stop := min(last + 1, unseen.stop)):
                news.add(start, stop)
        for known in self._acknowledged if len(news) else ():
            news.subtract(known.start, known.stop)
        for numbers in list(news)[: _RANGES_KEPT - len(self.pending)]:
            self._acknowledged.add(numbers.start, numbers.stop)
            self.pending.append(Lost(numbers, (stamp[0], stamp[1], stamp[2] - 1)))

    def turn_up(self, number: int) -> Lost | None:
        """For a packet that the capture holds after its acknowledgement."""
        for index, lost in enumerate(self.pending):
            if number in lost.numbers:
                rest = range(lost.numbers.start, number), range(number + 1, lost.numbers.stop)
                self.pending[index : index + 1] = [Lost(numbers, lost.stamp) for numbers in rest if numbers]
                return lost
        return None

    def take(self) -> list[Lost]:
        taken, self.pending, self._acknowledged = (
            sorted(self.pending, key=lambda lost: lost.numbers.start),
            [],
            RangeSet(),
        )
        if taken:
            self.accounted = taken[-1].numbers.stop
        return taken
