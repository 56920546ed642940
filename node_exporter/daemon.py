"""Prepares the machine for a node, runs it, and leaves nothing behind."""

import gc
import logging
from functools import partial

from edgebroker.credential import Credential
from edgebroker.limits import MAX_OUTPUT_BYTES
from node_exporter.account import Account
from node_exporter.jobs.cgroups import Cgroups
from node_exporter.jobs.spawner import Spawner
from node_exporter.settings import Settings
from node_exporter.spawn.wire import Setup
from node_exporter.state_dir import StateDir

log = logging.getLogger(__name__)


def run(settings: Settings, credential: Credential, account: Account | None, state: StateDir) -> None:
    cgroups = Cgroups(state.tag)
    if count := state.reap(cgroups.members):
        log.warning("killed %d processes that this node's last run left behind", count)
    state.link_job_root()
    state.repair_job_root()
    cgroups.create()
    if unenforced := [name for name in ("cpu", "memory") if name not in cgroups.controllers]:
        log.info("jobs' %s limits are not enforced: this node may not use cgroups", " and ".join(unenforced))
    spawner = Spawner(
        Setup(
            job_root=str(state.job_root),
            short_job_root=str(state.short_job_root),
            account=account.ids() if account else None,
            cgroup_roots=[*cgroups.join_files],
            join_files=[*cgroups.join_files.values()],
            oom_file=cgroups.oom_file,
            task_paths=settings.task_paths,
            max_value_bytes=MAX_OUTPUT_BYTES,
        )
    )
    try:
        _serve(settings, credential, state, spawner, cgroups)
    finally:
        spawner.close()
        state.remove_job_root()
        cgroups.remove()


def _serve(
    settings: Settings, credential: Credential, state: StateDir, spawner: Spawner, cgroups: Cgroups
) -> None:
    # gRPC is imported only now that the last fork is done.
    import uvloop

    from node_exporter.jobs.local import LocalDriver
    from node_exporter.journal import Journal
    from node_exporter.monitor import Monitor
    from node_exporter.node import Backend, Node
    from node_exporter.outbox import Outbox

    async def main() -> None:
        make_driver = partial(LocalDriver, settings, state, spawner, cgroups)
        monitor = Monitor(settings)
        backend = Backend(monitor, lambda: "on battery" if monitor.on_battery else "", make_driver)
        await Node(settings, credential, Outbox(Journal(state.journal)), backend).run()

    # Attempts come and go by the thousand and form no cycles.
    gc.freeze()
    gc.set_threshold(20_000)
    uvloop.run(main())
