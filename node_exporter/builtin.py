"""Tasks that every node has."""


def noop(payload: bytes) -> None:
    """Does nothing, so that what is measured is the fleet's own cost."""
