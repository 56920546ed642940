"""Each fault is a context manager that breaks something on entry and mends it on exit."""

import random
import signal
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import psutil

from benchmarks.chaos.clocks import YEAR_SECONDS, offset_clock
from benchmarks.chaos.fleet import BROKERS, NODES, READY, STORES
from benchmarks.chaos.network import HUB, exhaust_inodes, filled
from tests.cluster.harness import wait_for

# Under the lease of 3 s, over it, and over the node timeout.
SECONDS = (0.2, 0.5, 1.0, 2.0, 4.0, 7.0)
CLOCK_STEP_SECONDS = (30, 3600, YEAR_SECONDS)


def _signal_all(processes, number):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


def _family(service):
    parent = psutil.Process(service.pid)
    return [parent, *parent.children(recursive=True)]


@contextmanager
def _killed(service):
    service.kill()
    yield
    service.start()


@contextmanager
def _frozen(processes):
    _signal_all(processes, signal.SIGSTOP)
    yield
    _signal_all(processes, signal.SIGCONT)


def kill(fleet, host, _dice):
    return _killed(fleet.services[host])


@contextmanager
def kill_and_await(fleet, host, dice):
    """A broker that is cut off from every Sentinel while it starts exits, as it would for a wrong address."""
    broker = fleet.services[host]
    with kill(fleet, host, dice):
        starts = broker.log.count(READY)
        yield
    wait_for(lambda: broker.log.count(READY) > starts or broker.popen.poll() is not None, 120)


def freeze(fleet, host, _dice):
    return _frozen([psutil.Process(fleet.services[host].pid)])


def freeze_with_jobs(fleet, host, _dice):
    return _frozen(_family(fleet.services[host]))


def kill_with_jobs(fleet, host, _dice):
    _signal_all(_family(fleet.services[host]), signal.SIGKILL)
    return _killed(fleet.services[host])


def isolate(fleet, host, _dice):
    return fleet.network.cut([host], fleet.network.ips)


def cut_from_store(fleet, host, _dice):
    return fleet.network.cut([host], STORES)


def cut_one_way(fleet, host, dice):
    """Its messages arrive and the answers do not, or the other way round."""
    return fleet.network.cut(*dice.sample([[host], BROKERS], 2), both_ways=False)


def fill_disk(fleet, host, _dice):
    return filled(fleet.disks[host])


def fill_inode_table(fleet, host, _rng):
    return exhaust_inodes(fleet.disks[host])


def set_clock_forward(_fleet, host, rng):
    return offset_clock(host, rng.choice(CLOCK_STEP_SECONDS))


def set_clock_back(_fleet, host, rng):
    return offset_clock(host, -rng.choice(CLOCK_STEP_SECONDS))


def _pick_store(fleet, dice):
    """The master half of the time."""
    master = fleet.redis.servers.index(wait_for(fleet.redis.master))
    index = (master + dice.choice((0, 0, 1, 2))) % len(STORES)
    return STORES[index], fleet.redis.servers[index]


def kill_redis(fleet, _lane, dice):
    return _killed(_pick_store(fleet, dice)[1])


def freeze_redis(fleet, _lane, dice):
    return _frozen([psutil.Process(_pick_store(fleet, dice)[1].pid)])


def kill_sentinel(fleet, _lane, dice):
    return _killed(dice.choice(fleet.redis.sentinels))


@contextmanager
def force_failover(fleet, _lane, _dice):
    old = fleet.redis.force_failover()
    yield
    with suppress(TimeoutError):
        wait_for(lambda: fleet.redis.master() is not old, 5)


def split_brain(fleet, _lane, dice):
    """One Redis host and one broker on one side, and the rest of the cluster's core on the other."""
    side = {_pick_store(fleet, dice)[0], dice.choice(BROKERS)}
    return fleet.network.cut(side, {*STORES, *BROKERS} - side)


@contextmanager
def fill_redis_disk(fleet, _lane, dice):
    host, server = _pick_store(fleet, dice)
    with filled(fleet.disks[host]):
        yield
    # A Redis that must sync every write exits when it cannot; here it is restarted as a supervisor would.
    server.ask("PING")
    time.sleep(0.2)
    if server.popen.poll() is not None:
        server.start()


# A lane's faults come one after another, and lanes overlap. By lane: its share of the faults, and its kinds.
STORE_LANE = "redis"
CLOCK_FAULTS = (set_clock_forward, set_clock_back)
DISK_FAULTS = (fill_disk, fill_inode_table)
LANES = {
    STORE_LANE: (13, (force_failover, kill_redis, freeze_redis, split_brain, fill_redis_disk, kill_sentinel)),
    **dict.fromkeys(BROKERS, (12, (kill_and_await, freeze, isolate, cut_from_store, *CLOCK_FAULTS))),
    **dict.fromkeys(
        NODES,
        (
            19,
            (
                kill,
                freeze,
                freeze_with_jobs,
                kill_with_jobs,
                isolate,
                cut_one_way,
                *DISK_FAULTS,
                *CLOCK_FAULTS,
            ),
        ),
    ),
    HUB: (6, (cut_one_way, *CLOCK_FAULTS)),
}


@dataclass(frozen=True)
class Fault:
    lane: str
    kind: object
    seconds: float
    # It begins once this share of the jobs has been submitted.
    due: float
    seed: int

    @property
    def name(self):
        return f"{self.lane.partition('-')[0]}: {self.kind.__name__.replace('_', ' ')}"

    def inflict(self, fleet):
        with self.kind(fleet, self.lane, random.Random(self.seed)):
            time.sleep(self.seconds)
        if self.lane == STORE_LANE:
            # Sentinel is built to survive the loss of one of three hosts, so it gets one fault at a time.
            wait_for(fleet.redis.is_whole, 120)


def plan_faults(count, dice):
    """By lane. At least `count` in all, dealt like cards so that no kind is left out for long."""
    plan = {}
    for lane, (percent, kinds) in LANES.items():
        size = -(-count * percent // 100)
        deck = [kind for _ in range(size) for kind in dice.sample(kinds, len(kinds))]
        plan[lane] = [
            Fault(lane, kind, dice.choice(SECONDS), (index + dice.random()) / size, dice.getrandbits(32))
            for index, kind in enumerate(deck[:size])
        ]
    return plan
