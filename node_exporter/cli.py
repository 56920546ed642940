"""The `edgebroker node` command."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from edgebroker.cli.options import (
    ExitWithStdin,
    between,
    hidden_switch,
    on_or_off,
    option,
    parse_cores_argument,
    switch,
)
from edgebroker.errors import InvalidInput
from edgebroker.limits import MAX_HOSTS_PER_NODE

NAMESPACE = "edgebroker-jobs"
PATIENCE = "30s"


def node(
    config: Annotated[
        Path | None, option("--config", "FILE", "This node's credential file.", type=Path)
    ] = None,
    state_dir: Annotated[
        Path | None, option("--state-dir", "DIR", "For results and jobs' directories.", type=Path)
    ] = None,
    user: Annotated[
        str | None, option("--user", "NAME", "Run jobs as this user. Root must name one.")
    ] = None,
    label: Annotated[
        list[str] | None, option("--label", "K=V", "A label that jobs can require.", action="append")
    ] = None,
    cores: Annotated[
        float | None, option("--cores", "N", "Offer at most this many cores.", type=parse_cores_argument)
    ] = None,
    memory: Annotated[str | None, option("--memory", "SIZE", "Offer at most this much, as in 8GiB.")] = None,
    keep_cores: Annotated[
        float, option("--keep-cores", "N", "Cores that are never offered.", type=parse_cores_argument)
    ] = 0,
    pause_on_battery: Annotated[
        bool, on_or_off("--pause-on-battery", "Take no new jobs while on battery. On by default.")
    ] = True,
    tasks_only: Annotated[bool, switch("--tasks-only", "Run registered tasks, and no commands.")] = False,
    workers: Annotated[
        int | None, option("--workers", "N", "At most this many warm Python workers.", type=between(1, 1024))
    ] = None,
    task_path: Annotated[
        list[Path] | None,
        option("--task-path", "DIR", "Import Python tasks from here.", type=Path, action="append"),
    ] = None,
    hosts: Annotated[
        int | None,
        option("--hosts", "N", "Appear as N hosts of --cores each.", type=between(1, MAX_HOSTS_PER_NODE)),
    ] = None,
    ignore_load: Annotated[
        bool, switch("--ignore-load", "Always offer --cores and --memory, even beyond the machine's.")
    ] = False,
    metrics_port: Annotated[
        int | None, option("--metrics-port", "N", "Serve Prometheus metrics.", type=between(0, 65535))
    ] = None,
    metrics_host: Annotated[
        str, option("--metrics-host", "HOST", "For that port. Default: loopback.")
    ] = "127.0.0.1",
    kubernetes: Annotated[
        bool, switch("--kubernetes", "Offer a Kubernetes cluster, and run jobs that name an image there.")
    ] = False,
    namespace: Annotated[
        str | None, option("--namespace", "NAME", f"For its Kubernetes Jobs. Default: {NAMESPACE}.")
    ] = None,
    node_selector: Annotated[
        str | None,
        option("--node-selector", "LABELS", "Offer only these Kubernetes nodes, as in pool=batch."),
    ] = None,
    task_image: Annotated[
        str | None, option("--task-image", "IMAGE", "On Kubernetes, for command tasks that name no image.")
    ] = None,
    patience: Annotated[
        str | None,
        option("--patience", "TIME", f"For a pod that cannot be scheduled or pulled. Default: {PATIENCE}."),
    ] = None,
    as_caller: Annotated[bool, hidden_switch("--as-caller")] = False,
    always_offer_core: Annotated[bool, hidden_switch("--always-offer-core")] = False,
    exit_with_stdin: ExitWithStdin = False,
) -> None:
    """Offer this machine's free cores to a broker, and run the jobs that it sends."""
    from edgebroker.credential import find_credential, load_credential
    from edgebroker.logs import start_logging
    from edgebroker.units import parse_duration, parse_size
    from node_exporter import account, daemon
    from node_exporter.collectors import cpu
    from node_exporter.collectors import memory as machine_memory
    from node_exporter.offer import Size
    from node_exporter.settings import (
        ClusterSettings,
        Settings,
        check_task_paths,
        parse_labels,
        refuse_flags,
        size_hosts,
    )
    from node_exporter.state_dir import StateDir, default_path

    if kubernetes:
        refuse_flags(
            {"user": user, "cores": cores, "memory": memory, "keep-cores": keep_cores, "hosts": hosts}
            | {"workers": workers, "task-path": task_path, "ignore-load": ignore_load},
            "is for jobs on this machine; leave it out with --kubernetes",
        )
    else:
        refuse_flags(
            {
                "namespace": namespace,
                "node-selector": node_selector,
                "task-image": task_image,
                "patience": patience,
            },
            "is for a Kubernetes cluster; add --kubernetes, or leave it out",
        )
    start_logging()
    machine = Size(cpu.capacity(), machine_memory.capacity())
    memory_bytes = None if memory is None else parse_size(memory)
    settings = Settings(
        host_names=tuple(map(str, range(hosts))) if hosts else ("",),
        host_size=size_hosts(machine, hosts or 1, cores, memory_bytes, keep_cores, ignore_load),
        keep_cores=keep_cores,
        min_cores=1 if always_offer_core else 0,
        ignore_load=ignore_load,
        pause_on_battery=pause_on_battery,
        labels=parse_labels(label or []),
        tasks_only=tasks_only,
        workers=workers,
        task_paths=check_task_paths(task_path or []),
        exit_with_stdin=exit_with_stdin,
        metrics_address=None if metrics_port is None else (metrics_host, metrics_port),
    )
    credential = load_credential(config)
    if kubernetes:
        cluster = ClusterSettings(
            namespace or NAMESPACE,
            node_selector or "",
            task_image or "",
            parse_duration(patience or PATIENCE),
        )
        if not find_spec("kubernetes"):
            raise InvalidInput(
                "the Kubernetes client is missing; run `pip install '.[kubernetes]'` in the checkout"
            )
        from node_exporter.kubernetes import site

        site.run(settings, cluster, credential, StateDir(state_dir or default_path(credential.name, False)))
        return
    job_account = account.choose_account(user, as_caller)
    account.check_credential_is_private(find_credential(config), job_account)
    state = StateDir(state_dir or default_path(credential.name, job_account is not None))
    account.check_reach(job_account, state.path, settings.task_paths, as_caller)
    daemon.run(settings, credential, job_account, state)
