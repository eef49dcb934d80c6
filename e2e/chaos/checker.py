"""Makes the input's records, and counts those that are lost, doubled, reordered or corrupted in an output."""

import collections
import dataclasses
import hashlib
import json
from collections.abc import Iterable, Mapping


def record(lane: str, number: int) -> bytes:
    """A lane is a source partition or an object."""
    proof = hashlib.sha256(f"{lane}/{number}".encode()).hexdigest()
    return f'{{"lane":"{lane}","n":{number},"proof":"{proof}"}}'.encode()


@dataclasses.dataclass
class Tally:
    expected: int
    lost: int = 0
    doubled: int = 0
    reordered: int = 0
    corrupted: int = 0
    arrivals: collections.Counter[int] = dataclasses.field(default_factory=collections.Counter, repr=False)

    def is_exact(self) -> bool:
        return self.expected > 0 and self.lost == self.doubled == self.reordered == self.corrupted == 0


def count(given: Mapping[str, int], output: Iterable[tuple[str, int, bytes]]) -> Tally:
    """`given` has each lane's length. `output` has, in order, each record's stream, its second of arrival and its bytes."""
    tally, seen = Tally(sum(given.values())), {lane: bytearray(length) for lane, length in given.items()}
    latest: dict[tuple[str, str], int] = {}
    for stream, second, value in output:
        tally.arrivals[second] += 1
        try:
            fields = json.loads(value)
            lane, number = fields["lane"], fields["n"]
            is_sound = 0 <= number < given[lane] and value == record(lane, number)
        except (ValueError, KeyError, TypeError):
            is_sound = False
        if not is_sound:
            tally.corrupted += 1
        elif seen[lane][number]:
            tally.doubled += 1
        else:
            tally.reordered += number < latest.get((stream, lane), 0)
            seen[lane][number], latest[stream, lane] = 1, number
    tally.lost = sum(marks.count(0) for marks in seen.values())
    return tally


def prove_that_it_can_fail() -> None:
    damaged = [record("a", number) for number in [1, 0, 1, 9]] + [record("a", 2).replace(b'f":"', b'f":"0'), b"\xff"]
    tally = count({"a": 3}, (("stream", 0, value) for value in damaged))
    if (tally.lost, tally.doubled, tally.reordered, tally.corrupted) != (1, 1, 1, 3):
        raise AssertionError(f"the checker miscounts: {tally}")
