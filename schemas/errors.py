"""The errors that users see. Each is one line, with no password and no cell value."""


class TimvError(Exception):
    """Trying again would not help."""


class Transient(TimvError):
    """The database or the store may answer in a moment."""


class SnapshotLost(TimvError):
    """The run's lock or its copy of the source is gone, so it must start again from the read."""


class Outage(TimvError):
    """The source looks broken, and fills would hide that."""


def listed(names: list[str], most: int = 5) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + more
