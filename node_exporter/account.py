"""Who jobs run as, and what that user can and cannot reach."""

import getpass
import logging
import os
import pwd
import shlex
import stat
from dataclasses import dataclass
from pathlib import Path

from edgebroker.errors import InvalidInput
from node_exporter.spawn.startup import become

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Account:
    name: str
    uid: int
    gid: int

    def ids(self) -> tuple[int, int, list[int]]:
        return self.uid, self.gid, os.getgrouplist(self.name, self.gid)

    def may(self, mode: int, path: str | Path) -> bool:
        """Asks the kernel, as this user. It forks, so it must come before gRPC starts threads."""
        ids = self.ids()
        if (pid := os.fork()) == 0:
            allowed = False
            try:
                become(ids)
                allowed = os.access(path, mode)
            finally:
                os._exit(0 if allowed else 1)
        return os.waitpid(pid, 0)[1] == 0


def choose_account(user: str | None, as_caller: bool) -> Account | None:
    """None if jobs run as the node's own user."""
    is_root = os.geteuid() == 0
    if user is None:
        if is_root and not as_caller:
            raise InvalidInput("a node will not run jobs as root; name an unprivileged user with --user NAME")
        return None
    try:
        entry = pwd.getpwuid(int(user)) if user.isdecimal() else pwd.getpwnam(user)
    except (KeyError, OverflowError):
        raise InvalidInput(
            f"there is no user {user!r}; create one with `useradd --system {shlex.quote(user)}`"
        ) from None
    if entry.pw_uid == 0:
        raise InvalidInput(f"--user {user} has root's privileges; name an unprivileged user")
    if entry.pw_uid == os.geteuid():
        return None
    if not is_root:
        raise InvalidInput(f"only root can run jobs as {user}; start the node as root, or leave out --user")
    return Account(entry.pw_name, entry.pw_uid, entry.pw_gid)


def check_credential_is_private(file: Path, account: Account | None) -> None:
    quoted, status = shlex.quote(str(file)), file.stat()
    if status.st_mode & 0o077:
        raise InvalidInput(f"other users can read or change the credential file; run `chmod 600 {quoted}`")
    if account and status.st_uid == account.uid:
        raise InvalidInput(f"jobs could read the credential file, as they own it; run `chown root {quoted}`")


def check_reach(
    account: Account | None, state_dir: Path, task_paths: tuple[str, ...], as_caller: bool
) -> None:
    """Refuses a set-up in which jobs could not run, and says how they will."""
    if account is None:
        log.log(
            # `dev` has said so already.
            logging.INFO if as_caller else logging.WARNING,
            "jobs run as %s, like the node, and can read that user's files, the credential included",
            _own_name(),
        )
        return
    for directory in (*reversed(state_dir.parents), state_dir):
        if not account.may(os.X_OK, directory):
            raise InvalidInput(
                f"{account.name} cannot reach its jobs' directories in {state_dir}; "
                f"choose another --state-dir, or run `chmod o+x {shlex.quote(str(directory))}`"
            )
        if not directory.stat().st_mode & stat.S_ISVTX and account.may(os.W_OK, directory):
            raise InvalidInput(
                f"{account.name} can change {directory}; give --state-dir a place that it cannot"
            )
    for path in task_paths:
        if not account.may(os.R_OK | os.X_OK, path):
            raise InvalidInput(
                f"{account.name} cannot read --task-path {path}; move it or open it to that user"
            )
    log.info("jobs run as %s", account.name)
    for library in {Path(os.__file__).parent, Path(__file__).parent.parent}:
        if not account.may(os.R_OK | os.X_OK, library):
            log.warning(
                "%s cannot read %s, so Python tasks cannot import from there; "
                "to let them, use a Python and packages that this user can read",
                account.name,
                library,
            )


def _own_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return f"user {os.geteuid()}"
