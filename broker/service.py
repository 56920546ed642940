"""Runs one broker until it is told to stop."""

import asyncio
import contextlib
import gc
import logging
import signal
import sys
from dataclasses import dataclass
from pathlib import Path

from broker.addresses import DASHBOARD_FILE, LOOPBACK, local_address, outside_addresses
from broker.core.credentials import FIRST_ADMIN
from broker.core.settings import Settings
from broker.high_water_mark import HighWaterMark, Position
from broker.identity import Identity, create_identity, load_identity
from broker.leadership import Leadership
from broker.model_loading import load_base_policy
from broker.recovery import BrokerConfig, check_store, read_ledger
from broker.rpc.server import start_server
from broker.store.base import Store
from broker.store.opening import open_store
from broker.web.server import serve_web
from edgebroker.credential import CONFIG_VARIABLE, Credential
from edgebroker.errors import EdgebrokerError
from edgebroker.files import write_private
from edgebroker.topology import Topology

log = logging.getLogger(__name__)

SHUTDOWN_SECONDS = 1.0
MARK_POLL_SECONDS = 1.0
# Jobs are freed by their reference counts, so looking for cycles among them is wasted work.
GC_THRESHOLDS = (50_000, 20, 1000)


@dataclass(frozen=True)
class BrokerOptions:
    state_dir: Path
    admin_file: Path
    store_url: str | None
    check_store_settings: bool
    topology: Topology | None
    policy: str
    settings: Settings
    host: str
    port: int
    web_port: int
    link_token: str | None
    advertised: tuple[str, ...]
    exit_with_stdin: bool


async def _open_state(
    options: BrokerOptions, stack: contextlib.AsyncExitStack
) -> tuple[Identity, Store, HighWaterMark]:
    """Check that the state directory and the store belong together, before creating anything."""
    state_dir, url = options.state_dir, options.store_url
    identity = load_identity(state_dir)
    mark = HighWaterMark(state_dir, identity, url) if identity else None
    store = open_store(url, state_dir, options.check_store_settings, not (mark and mark.expects_data()))
    stack.push_async_callback(store.close)
    await check_store(store, identity, mark)
    if identity is None or mark is None:
        identity = create_identity(state_dir)
        mark = HighWaterMark(state_dir, identity, url)
        mark.write_position(Position())
    stack.callback(mark.close)
    store.commit_listeners.append(mark.record_commit)
    return identity, store, mark


async def _follow_leader(store: Store, mark: HighWaterMark) -> None:
    """Keep a standby's mark current, so that it too detects a rollback."""
    while True:
        with contextlib.suppress(EdgebrokerError):
            ledger = await read_ledger(store)
            if ledger and not (ledger.is_restored or ledger.restore_in_progress):
                mark.record_observation(ledger)
        await asyncio.sleep(MARK_POLL_SECONDS)


async def serve(options: BrokerOptions) -> None:
    base = load_base_policy(options.policy)
    host = options.host
    async with contextlib.AsyncExitStack() as stack:
        identity, store, mark = await _open_state(options, stack)
        server, port = await start_server(
            host,
            options.port,
            identity,
            options.state_dir,
            lambda: leadership.current_term(),
            lambda token: leadership.record_attach_call(token),
        )
        stack.push_async_callback(server.stop, SHUTDOWN_SECONDS)
        addresses = options.advertised or outside_addresses(host, port)
        config = BrokerConfig(identity, base, options.settings, options.topology, addresses, mark)

        def announce() -> None:
            own = tuple(dict.fromkeys((local_address(host, port), *options.advertised)))
            try:
                write_private(options.state_dir / DASHBOARD_FILE, f"{dashboard}\n".encode())
                Credential(own, identity.ca, identity.admin_token, FIRST_ADMIN).save(options.admin_file)
            except OSError as error:
                # A broker on a full disk must still run, to expire jobs.
                log.warning("cannot update %s: %s", options.admin_file, error.strerror)
            stack.callback(asyncio.create_task(_follow_leader(store, mark)).cancel)
            log.info("listening on %s:%d, with its store in %s", host, port, store.description)
            log.info("dashboard: %s", dashboard)
            log.info("to use it: export %s=%s", CONFIG_VARIABLE, options.admin_file)

        leadership = Leadership(store, config, announce)
        # A browser warns of the cluster's own CA, so the link that `dev` prints, on loopback, has no TLS.
        tls = options.link_token is None or host != LOOPBACK
        web_port = await stack.enter_async_context(
            serve_web(
                host,
                options.web_port,
                identity,
                leadership.current_term,
                tls=tls,
                link_token=options.link_token,
            )
        )
        dashboard = f"{'https' if tls else 'http'}://{local_address(host, web_port)}/"
        gc.freeze()
        gc.set_threshold(*GC_THRESHOLDS)
        await _run_until_stopped(asyncio.create_task(leadership.run()), options.exit_with_stdin)


async def _run_until_stopped(task: asyncio.Task[None], exit_with_stdin: bool) -> None:
    loop = asyncio.get_running_loop()

    def stop() -> None:
        if exit_with_stdin:
            loop.remove_reader(sys.stdin)
        # Again until it ends: a TaskGroup whose task fails at that very moment swallows a cancellation.
        if task.cancel():
            loop.call_later(SHUTDOWN_SECONDS, stop)

    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stop)
    if exit_with_stdin:
        loop.add_reader(sys.stdin, stop)
    await asyncio.wait([task])
    if not task.cancelled():
        task.result()
    log.info("stopped; jobs keep running on their nodes")
