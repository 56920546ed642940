"""How the peers are tuned

Each gets as many warm worker processes as edgebroker's nodes have in all, the same warm-up, and the same
jobs. Each job is its own message, and its result comes back to the client, which checks it. So Celery's
`chunks` and the like, which make many calls into one job, are not used.

No peer pays for TLS, credentials, isolation or durability. The Redis of Dramatiq and Celery has no
append-only file and no snapshots; Ray keeps its state in memory.

Dramatiq    One thread to a process, a prefetch of 500, a 10 ms poll, and no middleware. It has no batch
            call: a group sends its messages one by one.
Celery      Solo workers with late acknowledgement, a prefetch of 500, message protocol 1, and no gossip,
            mingling, heartbeats, remote control or rate limits. A burst is sent through one producer.
Both        A task pushes its result to a Redis list, which the client empties 1,000 at a time. That is
            cheaper than either's result backend.
Ray         Tasks of one CPU without task events or log forwarding, and one `ray.get` for a burst.
ray-actors  The same calls, dealt in turn to actors. Nothing queues or places them, so this is less than
            the others do, but it is quicker than Ray's tasks and it counts as a peer.

--tune changes a setting, as in `--tune dramatiq_poll_ms=5 celery_pool=prefork`.
"""

TUNING = {
    "dramatiq_threads": "1",
    "dramatiq_prefetch": "500",
    "dramatiq_poll_ms": "10",
    "celery_pool": "solo",
    "celery_prefetch": "500",
    "celery_late_acks": "1",
    "celery_protocol": "1",
    "ray_task_events": "0",
}


def describe(package, tuning):
    # Here, as the peers' workers import this package and should stay light.
    from importlib.metadata import version

    own = {name: value for name, value in tuning.items() if name.startswith(package)}
    return {"version": version(package), **own}
