"""The targets, and how a run's figures stand against them."""

from dataclasses import dataclass

from benchmarks.speed.session import OURS, OURS_ON_SQLITE

# The title, our measure and figure, the peers' measure, and the ratios that must be and are aimed for.
RATIOS = (
    ("no-op tasks through the SDK", "noop", "per_second", "noop", 3, 5),
    ("no-op tasks through submit --from", "file", "per_second", "noop", 3, 5),
    ("no-op tasks as unary calls", "unary", "per_second", "noop", 1, 1.4),
    ("/bin/true", "true", "per_second", "true", 1, 2),
    ("idle submit-to-start, p50", "latency", "p50_ms", "latency", 1, 0.5),
    ("idle submit-to-start, p99", "latency", "p99_ms", "latency", 1, 0.5),
)
# The title, the measure, the start of the figures' names (the largest counts), the unit, must and aim.
CEILINGS = (
    ("idle broker, RSS", "idle", "rss_mib/broker", " MiB", 120, 90),
    ("idle node with its helpers, RSS", "idle", "rss_mib/node", " MiB", 60, 45),
    ("idle broker, CPU", "idle", "cpu_percent/broker", "%", 1, None),
    ("idle node with its helpers, CPU", "idle", "cpu_percent/node", "%", 1, None),
    ("edgebroker submit, whole process", "commands", "submit_s", " s", 0.3, 0.15),
    ("edgebroker jobs, whole process", "commands", "jobs_s", " s", 0.3, 0.15),
)
MODEL_PERCENT = 90


@dataclass(frozen=True)
class Target:
    title: str
    value: float
    unit: str
    must: float
    aim: float | None = None
    more_is_better: bool = False
    best_peer: str = ""

    def _meets(self, bound):
        return self.value >= bound if self.more_is_better else self.value <= bound

    @property
    def verdict(self):
        if not self._meets(self.must):
            return "MISSED"
        if self.aim is None:
            return "met"
        return "aim met" if self._meets(self.aim) else "must met"


def median_figures(results, system, measure):
    return results.get(system, {}).get("measures", {}).get(measure, {}).get("median", {})


def targets(results):
    """Those for which the run took the figures."""
    peers = [system for system in results if system not in (OURS, OURS_ON_SQLITE)]
    found = []
    for title, measure, figure, peer_measure, must, aim in RATIOS:
        ours = median_figures(results, OURS, measure)
        theirs = {peer: row[figure] for peer in peers if (row := median_figures(results, peer, peer_measure))}
        if ours and theirs:
            is_rate = figure == "per_second"
            best = (max if is_rate else min)(theirs, key=theirs.get)
            found.append(Target(title, ours[figure] / theirs[best], "x", must, aim, is_rate, best))
    for title, measure, prefix, unit, must, aim in CEILINGS:
        figures = median_figures(results, OURS, measure)
        if values := [value for name, value in figures.items() if name.startswith(prefix)]:
            found.append(Target(title, max(values), unit, must, aim))
    if burst := results.get(OURS, {}).get("measures", {}).get("noop"):
        least = min(figures["model_share"] for figures in burst["rounds"])
        title = "no-op jobs that the model decided, worst round"
        found.append(Target(title, 100 * least, "%", MODEL_PERCENT, more_is_better=True))
    return found
