import pytest

from agent_runtime.policy import Policy, load_policy
from agent_runtime.state import MAX_PLACEMENTS
from edgebroker.topology import parse_topology
from tests.agent_runtime.support import CRITICAL, GIB, TOLERANT, Erratic, decide, host, job, placer_with

FLEET = (host("far0", 4), host("edge0", 8), host("cloud0", 64))


def test_thrifty_sends_each_job_as_far_as_its_qos_allows():
    placer = placer_with("thrifty", *FLEET, start_when_quiet=False)
    placed = decide(placer, 0, job(0, tolerance=TOLERANT), job(1), job(2, tolerance=CRITICAL))
    assert placed == {0: ("cloud0", "rule"), 1: ("edge0", "rule"), 2: ("far0", "rule")}
    assert placer.site_free_millicores() == [63_000, 7000, 3000, 0]


def test_thrifty_waits_for_the_best_qos_until_the_job_is_due():
    placer = placer_with("thrifty", *FLEET)
    placer.occupy(job(9, 4), "far0", 0)
    assert decide(placer, 0, job(0, tolerance=CRITICAL, deadline=3)) == {}
    assert placer.next_wake() == 3
    assert decide(placer, 3) == {0: ("edge0", "rule")}
    assert placer.next_wake() is None


def test_a_lone_job_on_a_quiet_fleet_starts_at_once_nearby():
    placer = placer_with(Erratic(hold=100), *FLEET)
    assert decide(placer, 0, job(0, 6, TOLERANT)) == {0: ("edge0", "quiet")}


@pytest.mark.parametrize(("deadline", "starts", "reason"), [(2, 2, "due"), (30, 5, "hold-limit")])
def test_a_model_cannot_hold_a_job_for_long(deadline, starts, reason):
    placer = placer_with(Erratic(hold=100), host("far0", 4), start_when_quiet=False)
    assert decide(placer, 0, job(0, deadline=deadline)) == {}
    assert placer.next_wake() == starts
    assert decide(placer, starts) == {0: ("far0", reason)}


@pytest.mark.parametrize("policy", ["thrifty", "default"])
def test_a_host_is_kept_for_a_wide_job_but_not_against_a_more_critical_one(policy):
    placer = placer_with(policy, host("far0", 4))
    placer.occupy(job(9), "far0", 0)
    assert decide(placer, 0, job(0, 4, deadline=1)) == {}
    assert placer.next_wake() == 61
    assert decide(placer, 61) == {}
    placed = decide(placer, 62, job(1, arrival=62, deadline=0), job(2, 1, CRITICAL, arrival=62, deadline=0))
    assert list(placed) == [2]
    placer.release(9, 63)
    placer.release(2, 63)
    assert decide(placer, 63) == {0: ("far0", "starving")}


@pytest.mark.parametrize("change", ["withdrawn", "host shrinks"])
def test_a_kept_host_is_given_back(change):
    placer = placer_with("thrifty", host("far0", 4))
    placer.occupy(job(9), "far0", 0)
    decide(placer, 100, job(0, 4))
    assert decide(placer, 101, job(1, arrival=101)) == {}
    placer.withdraw(0) if change == "withdrawn" else placer.set_host(host("far0", 4, offered=3))
    assert list(decide(placer, 102)) == [1]


def test_refusals_name_what_would_fit():
    placer = placer_with("thrifty")
    assert placer.refusal(job(0, 100)) is None
    placer.set_host(host("edge0", 8, online=False, traits=["gpu"]))
    placer.set_host(host("island0", 200))
    assert placer.refusal(job(0, 8)) is None
    assert placer.refusal(job(0, 100)).endswith("ask for at most 8")
    assert placer.refusal(job(0, memory=2 * GIB)).endswith("ask for at most 1 GiB")
    assert "'tpu'" in placer.refusal(job(0, needs=frozenset({"gpu", "tpu"})))
    placer.remove_host("edge0")
    assert placer.refusal(job(0, 100)) is None


def test_a_missing_model_falls_back_and_is_counted_until_one_is_assigned():
    placer = placer_with(Policy("missing"), *FLEET, start_when_quiet=False)
    assert decide(placer, 0, job(0), job(1, 2)) == {0: ("edge0", "fallback"), 1: ("edge0", "fallback")}
    placer.policy = load_policy("default")
    assert decide(placer, 1, job(2, arrival=1, deadline=0))[2][1] == "model"
    assert placer.fallbacks == 1


def test_a_burst_is_placed_in_bounded_calls_with_few_inferences():
    policy = Erratic(hold=-100)
    placer = placer_with(policy, *FLEET)
    assert len(decide(placer, 0, *(job(number, 0.002) for number in range(1500)))) == MAX_PLACEMENTS
    assert placer.next_wake() == 0
    assert len(decide(placer, 0)) == 500
    assert policy.questions < 30


def test_a_critical_job_is_seen_behind_a_backlog_of_many_kinds():
    placer = placer_with(Erratic(hold=-100), host("far0", 4), host("edge0", 8))
    backlog = [job(number, 0.001 * (1 + number % 500), TOLERANT) for number in range(5000)]
    too_large = [job(5000 + number, 20 + number, CRITICAL) for number in range(200)]
    assert 9999 in decide(placer, 0, *backlog, *too_large, job(9999, 0.001, CRITICAL))


def test_an_origin_with_many_links_fills_them_all():
    edges = {f"edge{letter}": {"tier": "edge"} for letter in "abcdefghijkl"}
    topology = parse_topology({"sites": {"far": {"tier": "far-edge", "links": list(edges)}, **edges}}, "test")
    placer = placer_with("default", *(host(f"{name}0", 1) for name in edges), topology=topology)
    assert len(decide(placer, 0, *(job(number, deadline=0) for number in range(20)))) == 12


@pytest.mark.parametrize("cores", [0.002, 0.25, 1])
@pytest.mark.parametrize("now", [0.0, 1.8e9])
def test_the_shipped_model_does_not_hold_jobs_on_one_laptop_with_room(cores, now):
    placer = placer_with("default", host("island0", 8))
    jobs = [job(number, cores, arrival=now, origin="island") for number in range(6)]
    assert len(decide(placer, now, *jobs)) == 6


def test_a_host_that_moves_takes_its_reservations_along():
    placer = placer_with("thrifty", host("far0", 4), host("edge0", 8))
    placer.occupy(job(0, 3), "far0", 0)
    moved = host("far0", 4)
    moved.site = "cloud"
    placer.set_host(moved)
    assert placer.site_free_millicores() == [1000, 8000, 0, 0]
    placer.release(0, 1)
    assert placer.free_millicores("far0") == 4000


def test_memory_is_bounded_by_the_jobs_in_hand():
    placer = placer_with("default", *FLEET)
    for number in range(300):
        decide(placer, number, job(number, 0.001 * (number + 1), arrival=number, deadline=0))
        placer.release(number, number + 0.5)
    assert (len(placer.state.jobs), len(placer.state.lanes)) == (1, 2)
