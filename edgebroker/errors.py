"""Errors that a user can mend. The command line prints each as one line and exits with its code."""


class EdgebrokerError(Exception):
    """The message names the cause and the mend; `reason` is stable, for programs."""

    exit_code = 1

    def __init__(self, message: str, reason: str = "") -> None:
        super().__init__(message)
        self.reason = reason


class InvalidInput(EdgebrokerError):
    """A flag, file or job is malformed, or asks for what the fleet cannot give."""

    exit_code = 2


class NotFound(EdgebrokerError):
    """No such job, node or credential."""

    exit_code = 66


class Unavailable(EdgebrokerError):
    """The broker or its store cannot be reached."""

    exit_code = 69


class Overloaded(EdgebrokerError):
    """A queue, quota or budget is full. The same request may succeed after `retry_after` seconds."""

    exit_code = 75

    def __init__(self, message: str, reason: str = "", retry_after: float = 1.0) -> None:
        super().__init__(message, reason)
        self.retry_after = retry_after


class Unauthenticated(EdgebrokerError):
    """The token is missing, wrong, expired or revoked."""

    exit_code = 77


class PermissionDenied(EdgebrokerError):
    """The credential's role does not allow this."""

    exit_code = 77


class Conflict(EdgebrokerError):
    """The name, port or request id is already taken."""

    exit_code = 73


class WrongState(EdgebrokerError):
    """The request is well formed, but does not apply to things as they stand."""

    exit_code = 65
