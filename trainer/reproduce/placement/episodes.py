"""The paper's formulation, many episodes at once: placement's own state and steps, compiled, in slots."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from agent_runtime import engine, fleet, lanes, padded, trends
from agent_runtime.placer import Placer
from agent_runtime.policy import Policy
from agent_runtime.state import NONE, TOLERANCES, Job, Lane, State
from edgebroker.domain import QOS
from edgebroker.topology import Topology
from trainer.compiling import SOURCE_DIGEST, compiled, inner
from trainer.records import record_type, store
from trainer.reproduce.placement.setups import FLEETS, HOME, Jobs
from trainer.simulator import SIMULATED_RAILS, SlotRatios, described_hosts
from trainer.workloads import JOB

MAX_JOBS = 128
# An agent could wait for ever, so an episode is cut off this many slots after its last arrival.
PATIENCE = 150
PLAYING, ENDED, CUT_OFF = range(3)

inner(padded.observe)


@dataclass
class Episode:
    state: State
    queue: list[int] = field(default_factory=lambda: [NONE] * MAX_JOBS)  # Oldest first.
    starts: list[float] = field(default_factory=lambda: [0.0] * MAX_JOBS)
    ends: list[float] = field(default_factory=lambda: [math.inf] * MAX_JOBS)
    job_count: int = 0
    arrived: int = 0
    # Sums over the slots so far.
    placed: float = 0.0
    qos: float = 0.0
    overdue: float = 0.0
    waiting_slots: int = 0
    placing_slots: int = 0
    loss: float = 0.0


_CAPACITY = {
    "sites": padded.SITES,
    "queues": padded.SITES * TOLERANCES,
    "links": 2 * padded.SITES**2,
    "flows": (1 + len(FLEETS[HOME].scenarios)) * TOLERANCES,
    "hosts": padded.HOSTS,
    "host_order": padded.HOSTS,
    "jobs": MAX_JOBS,
    "lanes": MAX_JOBS,
    "turns": 1,
}
_LAYOUT = record_type(Episode, _CAPACITY)
_EPISODE = np.dtype(
    [
        *((name, _LAYOUT[name]) for name in _LAYOUT.names or ()),
        ("trace", JOB, (MAX_JOBS,)),
        (f"source_{SOURCE_DIGEST}", np.int64),
    ],
    align=True,
)


class Episodes:
    """`observations` and `shown` (how many rows hold a job) are overwritten by each call."""

    def __init__(self, topology: Topology, count: int) -> None:
        placer = Placer(topology, Policy("training"), SIMULATED_RAILS)
        for offer in described_hosts(topology):
            placer.set_host(offer)
        blank = np.zeros(1, _EPISODE)
        store(blank["state"]["jobs"], Job())
        store(blank["state"]["lanes"], Lane())
        store(blank, Episode(placer.state))
        self._blank = blank.view(np.uint8)
        self.records = np.zeros(count, _EPISODE)
        self._bytes = self.records.view(np.uint8).reshape(count, -1)
        self.observations = np.zeros((count, padded.SIZE), np.float32)
        self.shown = np.zeros(count, np.int64)
        self.status = np.full(count, ENDED)

    def start(self, number: int, jobs: Jobs) -> None:
        """At most MAX_JOBS jobs, in order of arrival."""
        self._bytes[number] = self._blank
        self.shown[number] = _start(self.records, number, jobs, self.observations)
        self.status[number] = PLAYING

    def step(self, actions: NDArray[np.int8]) -> NDArray[np.float32]:
        """Plays one slot of each episode that is not over, and returns the rewards."""
        rewards = np.zeros(len(actions), np.float32)
        _step(self.records, actions, self.observations, self.shown, self.status, rewards)
        return rewards

    def outcome(self, number: int) -> tuple[SlotRatios, float]:
        """With the loss, of an episode that is over."""
        record = self.records[number]
        ratios = SlotRatios(*(float(record[name]) for name in SlotRatios._fields))
        return ratios, float(record["loss"] / record["job_count"])


@compiled
def _start(episodes: Any, number: int, jobs: Any, observations: Any) -> int:
    episode = episodes[number]
    episode.job_count = len(jobs)
    for index in range(len(jobs)):
        episode.trace[index] = jobs[index]
        job, lane = episode.state.jobs[index], episode.state.lanes[index]
        job.tie, job.arrival = index, jobs[index].arrival
        lane.origin, lane.millicores = jobs[index].origin, jobs[index].millicores
        lane.tolerance = lane.layer = jobs[index].tolerance
    return _open_slot(episode, np.ceil(jobs[0].arrival), observations[number])


@compiled
def _step(episodes: Any, actions: Any, observations: Any, shown: Any, status: Any, rewards: Any) -> None:
    for number in range(len(episodes)):
        episode = episodes[number]
        state = episode.state
        if status[number] != PLAYING:
            continue
        rewards[number] = _place(episode, actions[number])
        if episode.arrived == episode.job_count and not state.waiting:
            status[number] = ENDED
        elif state.now >= episode.trace[episode.job_count - 1].arrival + PATIENCE:
            status[number] = CUT_OFF
            for row in range(state.waiting):  # Late, at the best QoS that it could get.
                episode.loss += 2 - state.lanes[episode.queue[row]].best_qos
        shown[number] = _open_slot(episode, state.now + 1, observations[number])


@inner
def _open_slot(episode: Any, now: float, observation: Any) -> int:
    state = episode.state
    trends.pass_time(state, now)
    for index in range(episode.arrived):
        if episode.ends[index] <= now:
            episode.ends[index] = math.inf
            engine.release(state, index, now)
    while episode.arrived < episode.job_count and episode.trace[episode.arrived].arrival <= now:
        episode.queue[state.waiting] = episode.arrived
        engine.arrive(state, episode.arrived, episode.arrived, episode.trace[episode.arrived].deadline)
        episode.arrived += 1
    shown: int = min(state.waiting, padded.JOBS)
    padded.observe(state, episode.queue[:shown], observation)
    return shown


@inner
def _place(episode: Any, action: Any) -> float:
    state = episode.state
    waiting: int = state.waiting
    left, overdue, qos = 0, 0, 0.0
    for row in range(waiting):
        index = episode.queue[row]
        job, lane = state.jobs[index], state.lanes[index]
        host = _freest_host(state, lane, action[row] - 1) if row < padded.JOBS else NONE
        if host == NONE:
            episode.queue[left] = index
            left += 1
            overdue += job.key <= state.now
            continue
        lanes.leave(state, index)
        engine.occupy(state, index, host, state.now)
        episode.starts[index] = state.now
        episode.ends[index] = state.now + max(1.0, np.ceil(episode.trace[index].duration))
        quality = QOS[lane.tolerance][state.sites[state.hosts[host].site].tier]
        qos += quality
        episode.loss += 1 - quality + (state.now > job.key)
    if not waiting:
        return 0.0
    placed = waiting - left
    qos /= max(placed, 1)
    episode.placed += placed / waiting
    episode.qos += qos
    episode.overdue += overdue / waiting
    episode.waiting_slots += 1
    episode.placing_slots += placed > 0
    return ((placed - overdue) / waiting + qos) / 3


@inner
def _freest_host(state: State, lane: Lane, site: int) -> int:
    """NONE for a site that does not exist, is out of the job's reach or has no room."""
    origin = state.sites[lane.origin]
    for link in range(origin.reach_start, origin.reach_end):
        if state.links[link] == site:
            return fleet.freest_host(state, state.sites[site], lane)
    return NONE
