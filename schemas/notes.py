"""What became of a gap. A note is one number for a column and an outcome."""

from enum import IntEnum

_OUTCOMES = 16


class Outcome(IntEnum):
    FILLED = 0
    HELD_BACK = 1
    OUTSIDE_FILL_WHERE = 2
    BREAKS_CONTRACT = 3
    STATED_NOT_APPLICABLE = 4
    NOT_APPLICABLE = 5  # and on: one for each segment that was found


def note_of(place: int, outcome: int) -> int:
    return place * _OUTCOMES + outcome


def unpack_note(note: int) -> tuple[int, int]:
    return divmod(note, _OUTCOMES)
