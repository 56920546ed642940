"""The offloading set-up: devices in a square, one edge server and a cloud, as a workload of the simulator.

Sites are numbered devices first, then the edge server, then the cloud. Each has one host, and each task
takes one core, from the start of its transfer to the end of its run.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from agent_runtime.flow_actors import Floats
from agent_runtime.types import Rails
from edgebroker.domain import MILLICORES_PER_CORE, Tier
from edgebroker.topology import Site, Topology
from trainer.simulator import described_hosts
from trainer.workloads import JOB, Rng, Workload

SIDE_METRES = 200.0
SLOT_SECONDS, SLOTS = 0.5, 16
EDGE_CORES, CLOUD_CORES = 4, 16
SERVER_GIGAHERTZ = 10.0
SLOWEST_DEVICE = 0.2  # As a share of the peak speed.
BAND_MEGAHERTZ = 4.0
# The signal-to-noise ratio is 1 at this distance, and falls with the cube of distance.
FADE_METRES = 120.0
CLOUD_MEGABITS_PER_SECOND, CLOUD_DELAY = 5.0, 0.1

# By scenario: broadband, iot, mission-critical.
SCENARIO_SHARES = (0.3, 0.45, 0.25)
MEGABITS = np.array([1.0, 0.25, 0.4])
TOLERANCE_SHARES = np.array([[0.6, 0.3, 0.1], [0.3, 0.6, 0.1], [0.1, 0.2, 0.7]])
MEAN_MEGABITS = float(MEGABITS @ SCENARIO_SHARES)
# True cycles differ from a device's guess by a log-normal factor.
GUESS_SIGMA = 0.25

# Costs are in seconds. By tolerance, a task should be complete within its limit, and start within half of it.
LIMITS = np.array([1.0, 0.5, 0.25])
MISS_COST = 0.25
EDGE_FEE, CLOUD_FEE = 0.02, 0.04  # For a gigacycle.
# The quiet rail would keep a task on its own device, however slow.
RAILS = Rails(grace=0.0, start_when_quiet=False)


@dataclass(frozen=True)
class Setting:
    density: int = 16  # Hundreds of cycles for each bit.
    devices: int = 30
    range: int = 60  # Metres.
    rate: int = 4  # The most tasks that a device makes in a slot.
    gigahertz: int = 9  # The peak speed of a device.


@dataclass(frozen=True, kw_only=True)
class Episode(Workload):
    """A task's `duration` is its run time on its own device, and its `estimate` the device's guess of it."""

    gigahertz: Floats
    cores: NDArray[np.int64]
    # [devices, sites], for a task of the mean size; infinite out of range.
    usual_seconds: Floats
    usual_fees: Floats
    tasks_per_second: float  # From each device.
    # [tasks, sites]. Seconds are of transfer and run.
    seconds: Floats
    guessed_seconds: Floats
    fees: Floats


def megabits_per_second(metres: Floats) -> Floats:
    """Shannon's limit."""
    return BAND_MEGAHERTZ * np.log2(1 + (FADE_METRES / np.maximum(metres, 1)) ** 3)


def seconds_per_megabit(places: Floats, reach: float) -> Floats:
    """[devices, sites]. The edge server stands in the middle, and every device reaches the cloud."""
    ends = np.vstack([places, [SIDE_METRES / 2] * 2])
    metres = np.linalg.norm(places[:, None] - ends, axis=2)
    radio = np.where(metres <= reach, 1 / megabits_per_second(metres), np.inf)
    np.fill_diagonal(radio, 0)
    return np.column_stack([radio, np.full(len(places), 1 / CLOUD_MEGABITS_PER_SECOND)])


def random_episode(setting: Setting, rng: Rng) -> Episode:
    """From equal generators, settings share their first devices, so a sweep changes one thing at a time."""
    fleet, rng = rng.spawn(2)
    draws = fleet.random((setting.devices, 3))
    gigahertz = setting.gigahertz * (SLOWEST_DEVICE + (1 - SLOWEST_DEVICE) * draws[:, 2])

    counts = rng.integers(setting.rate + 1, size=(SLOTS, setting.devices))
    slots, origins = np.divmod(np.repeat(np.arange(counts.size), counts.ravel()), setting.devices)
    arrivals = SLOT_SECONDS * (slots + rng.random(len(slots)))
    scenarios = rng.choice(len(MEGABITS), len(slots), p=SCENARIO_SHARES)
    tasks = np.zeros(len(slots), JOB)
    tasks["arrival"], tasks["origin"] = np.sort(arrivals), origins[np.argsort(arrivals)]
    tasks["scenario"] = 1 + scenarios
    tasks["tolerance"] = rng.multinomial(1, TOLERANCE_SHARES[scenarios]).argmax(1)
    megabits = MEGABITS[scenarios] * rng.uniform(0.5, 1.5, len(tasks))
    surprises = rng.lognormal(-(GUESS_SIGMA**2) / 2, GUESS_SIGMA, len(tasks))
    return new_episode(setting, SIDE_METRES * draws[:, :2], gigahertz, tasks, megabits, surprises)


def new_episode(
    setting: Setting,
    places: Floats,
    device_gigahertz: Floats,
    tasks: NDArray[np.void],
    megabits: Floats,
    surprises: Floats,
) -> Episode:
    """`tasks` have their arrival, origin, tolerance and scenario. A surprise is true over guessed cycles."""
    devices = len(places)
    gigahertz = np.append(device_gigahertz, [SERVER_GIGAHERTZ] * 2)
    cores = np.array([1] * devices + [EDGE_CORES, CLOUD_CORES])
    prices = np.append(np.zeros(devices), [EDGE_FEE, CLOUD_FEE])
    delays = np.append(np.zeros(devices + 1), CLOUD_DELAY)
    slowness = seconds_per_megabit(places, setting.range)
    gigacycles_per_megabit = setting.density / 10

    guessed = megabits[:, None] * gigacycles_per_megabit
    gigacycles = guessed * surprises[:, None]
    transfers = megabits[:, None] * slowness[tasks["origin"]] + delays
    seconds, guessed_seconds = transfers + gigacycles / gigahertz, transfers + guessed / gigahertz
    usual_seconds = MEAN_MEGABITS * (slowness + gigacycles_per_megabit / gigahertz) + delays

    jobs, at_home = tasks.copy(), (np.arange(len(tasks)), tasks["origin"])
    jobs["duration"], jobs["estimate"] = seconds[at_home], guessed_seconds[at_home]
    jobs["deadline"], jobs["millicores"] = LIMITS[jobs["tolerance"]] / 2, MILLICORES_PER_CORE
    topology = _topology(usual_seconds, cores)
    return Episode(
        topology,
        described_hosts(topology),
        jobs,
        rails=RAILS,
        gigahertz=gigahertz,
        cores=cores,
        usual_seconds=usual_seconds,
        usual_fees=MEAN_MEGABITS * gigacycles_per_megabit * prices,
        tasks_per_second=setting.rate / 2 / SLOT_SECONDS,
        seconds=seconds,
        guessed_seconds=guessed_seconds,
        fees=gigacycles * prices,
    )


def _topology(usual_seconds: Floats, cores: NDArray[np.int64]) -> Topology:
    """Links go quickest first, since a policy is shown only the first two sites of a tier that have room."""
    devices = len(usual_seconds)
    names = [*(f"device{number}" for number in range(devices)), "edge", "cloud"]
    links = [tuple(names[site] for site in row.argsort() if row[site] < np.inf) for row in usual_seconds]
    tiers = [Tier.FAR_EDGE] * devices + [Tier.EDGE, Tier.CLOUD]
    described = zip(names, tiers, cores.tolist(), [*links, (), ()], strict=True)
    return Topology(
        sites={name: Site(tier=tier, hosts=1, cores=size, links=to) for name, tier, size, to in described}
    )
