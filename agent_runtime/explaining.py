"""What placement saw when it started a job, and what it would do with one now. Nothing here decides."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from agent_runtime import drains, engine, lanes, rails, trends
from agent_runtime.fleet import HOST_MASK, could_fit, nearest_site, tightest_host
from agent_runtime.observation import observe
from agent_runtime.policy import Policy
from agent_runtime.rules import host_by_rule
from agent_runtime.run_times import get_owner_digest
from agent_runtime.schema import FIRST_SITE, HOLD, OPTIONS, SCORES
from agent_runtime.state import BY_QUIET, MODEL, NONE, THRIFTY, Job, Lane, Site, State, Turn
from agent_runtime.types import Demand

# For an origin with more links, a start records its nearest sites and those that were scored.
MAX_RECORDED_SITES = 8


@dataclass(slots=True)
class SiteView:
    """Sites are numbered in the topology's order."""

    site: int
    free_millicores: int
    has_room: bool
    score: float | None
    obstacle: str = ""


@dataclass(slots=True)
class View:
    sites: list[SiteView]
    hold_score: float | None


@dataclass(slots=True)
class Preview:
    view: View = field(default_factory=lambda: View([], None))
    # Where it would start now, and why. With a reason and no site, it would be held.
    site: int | None = None
    reason: str = ""
    # The site at which a host is being emptied for it.
    kept_site: int | None = None


def _reach(state: State, lane: Lane) -> list[int]:
    origin = state.sites[lane.origin]
    return state.links[origin.reach_start : origin.reach_end]


def _options(state: State, turn: int) -> list[int]:
    return state.options[turn * OPTIONS : turn * OPTIONS + state.turns[turn].options]


def _scores(state: State, turn: int, options: list[int]) -> dict[int, float]:
    first = turn * SCORES + FIRST_SITE
    return dict(zip(options, state.scores[first : first + len(options)], strict=True))


def _site_view(state: State, lane: Lane, index: int, scores: Mapping[int, float]) -> SiteView:
    site = state.sites[index]
    return SiteView(index, site.free, tightest_host(state, site, lane) != NONE, scores.get(index))


class Witness:
    """Pass `after_step` to one `Placer.decide`. Then `views` has one for each placement."""

    def __init__(self, state: State) -> None:
        self.views: list[View] = []
        self._state = state
        self._turn = NONE
        self._options: list[int] = []

    def after_step(self) -> None:
        state = self._state
        if started := state.placed_count - len(self.views):
            self.views += [self._view(started)] * started
        self._turn = state.first_turn
        if self._turn != NONE and state.policy == MODEL:
            self._options = _options(state, self._turn)

    def _view(self, started: int) -> View:
        state = self._state
        job = state.jobs[state.placed[state.placed_count - 1]]
        lane, chosen = state.lanes[job.lane], state.hosts[job.host].site
        scored = state.policy == MODEL and job.reason != BY_QUIET and self._turn != NONE
        scores = _scores(state, self._turn, self._options) if scored else {}
        sites = [
            _site_view(state, lane, index, scores)
            if index != chosen
            else SiteView(index, state.sites[index].free + started * lane.millicores, True, scores.get(index))
            for position, index in enumerate(_reach(state, lane))
            if position < MAX_RECORDED_SITES or index == chosen or index in scores
        ]
        return View(sites, state.scores[self._turn * SCORES + HOLD] if scored else None)


@contextmanager
def _trial_lane(state: State, demand: Demand, origin: int) -> Iterator[Lane]:
    """A lane of this one job, as turn 0, which no queue knows of. Between decisions no turn is in use."""
    lane = Lane(
        origin, demand.tolerance, demand.millicores, demand.memory, demand.needs, since=demand.arrival
    )
    state.lanes.append(lane)
    state.turns.append(Turn())
    job = Job(demand.arrival + demand.deadline, demand.id, arrival=demand.arrival, estimate=demand.estimate)
    digest = get_owner_digest(demand.signature)
    job.owner = next((index for index, owner in enumerate(state.owners) if owner.digest == digest), NONE)
    job.renewable, lane.owner = demand.renewable, job.owner
    state.jobs.append(job)
    try:
        lanes.survey(state, len(state.lanes) - 1)
        lane.count, lane.head = 1, len(state.jobs) - 1
        for index, site in enumerate(state.sites):
            if site.kept_lane != NONE and state.jobs[state.lanes[site.kept_lane].head].tie == demand.id:
                lane.kept_site = index
        state.turns[0].lane = state.jobs[-1].lane = len(state.lanes) - 1
        yield lane
    finally:
        del state.lanes[-1], state.turns[-1], state.jobs[-1]


def _obstacle(state: State, site: Site, lane: Lane) -> str:
    hosts = [state.hosts[entry & HOST_MASK] for entry in state.host_order[site.hosts_start : site.hosts_end]]
    if not hosts:
        return "it has no hosts"
    if not site.offered:
        return "its hosts are offline, drained, paused or in use by their owners"
    if not any(lane.needs <= host.traits for host in hosts if host.offered):
        return f"no online host offers {', '.join(sorted(lane.needs))}"
    if not (large := [host for host in hosts if could_fit(host, lane)]):
        return "no online host is large enough"
    if not (free := [host for host in large if host.free >= lane.millicores]):
        return "its cores are taken"
    if not any(host.offered_memory - host.reserved_memory >= lane.memory for host in free):
        return "its memory is taken"
    seconds = drains.get_next_deadline(state.hosts[site.kept_host]) - state.now
    return f"its free host is kept for a starving job, with a timeout in {max(seconds, 0):.0f} s"


def preview(
    state: State, policy: Policy, demand: Demand, origin: int, weight: float, alone: bool, now: float
) -> Preview:
    """`alone`: no other job waits."""
    trends.pass_time(state, now)
    state.policy = policy.kind
    if policy.run_times:
        demand = replace(demand, estimate=policy.run_times.of(demand))
    with _trial_lane(state, demand, origin) as lane:
        result = Preview(kept_site=None if lane.kept_site == NONE else lane.kept_site)
        scores: dict[int, float] = {}
        if nearest_site(state, lane) != NONE:
            if policy.kind == MODEL and _score(state, policy):
                engine.shift_scores(state, 0, weight)
                scores = _scores(state, 0, _options(state, 0))
                result.view.hold_score = state.scores[HOLD]
            result.site, result.reason = _choose(state, policy, lane, weight, alone, scored=bool(scores))
        for index in _reach(state, lane):
            site = _site_view(state, lane, index, scores)
            site.obstacle = "" if site.has_room else _obstacle(state, state.sites[index], lane)
            result.view.sites.append(site)
    return result


def _score(state: State, policy: Policy) -> bool:
    observe(state, 0, 0)
    rows = policy.answer(state, 0, 1, state.turns[0].options)
    if rows is not None:
        state.scores[: len(rows[0])] = rows[0]
    return rows is not None


def _choose(
    state: State, policy: Policy, lane: Lane, weight: float, alone: bool, scored: bool
) -> tuple[int | None, str]:
    def site_of(host: int) -> int | None:
        return None if host == NONE else state.hosts[host].site

    if alone and state.start_when_quiet and (host := rails.host_when_quiet(state, lane)) != NONE:
        return site_of(host), "quiet"
    if not scored:
        state.policy = THRIFTY if policy.kind == MODEL else policy.kind
        return site_of(host_by_rule(state, lane, weight)), "fallback" if policy.kind == MODEL else "rule"
    option = engine.best_option(state, 0)
    if state.scores[HOLD] <= state.scores[FIRST_SITE + option]:
        return state.options[option], "model"
    if rails.is_due(state, lane):
        return state.options[option], "due"
    host = rails.host_past_hold_limit(state, lane)
    return site_of(host), "model" if host == NONE else "hold-limit"
