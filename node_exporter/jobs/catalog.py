"""The registered tasks, which of them this node can run, and the checks of tasks that are not applied yet."""

import logging
import time
from collections.abc import Callable, Mapping
from functools import partial

from edgebroker.v1.nodes_pb2 import CandidateResult, CandidateResults, TaskDefinition
from node_exporter.jobs.driver import Driver

log = logging.getLogger(__name__)

# Errors travel in the node's status, whose size is limited.
MAX_ERROR_CHARS = 400
MAX_ALL_ERRORS_CHARS = 16_000
# A task that stopped loading is checked again at this interval.
RECHECK_INTERVAL_SECONDS = 10.0
# For this long after such a task has passed a check, a failure to load is its job's own.
VERIFIED_SECONDS = 60.0


class Catalog:
    def __init__(self, driver: Driver, on_change: Callable[[], None]) -> None:
        self._driver = driver
        self._on_change = on_change
        self.definitions: dict[str, TaskDefinition] = {}
        self.runnable: set[str] = set()
        self.checking: set[str] = set()
        self._problems: dict[str, str] = {}
        # For tasks that were offered and then failed to load: when to check them next, or when they passed.
        self._recheck_at: dict[str, float] = {}
        self._verified_at: dict[str, float] = {}
        # The candidate tasks whose checks have not ended.
        self._candidates: dict[str, TaskDefinition] = {}
        self._candidate_error_chars = MAX_ERROR_CHARS
        self.candidate_results = CandidateResults()

    def update(self, definitions: Mapping[str, TaskDefinition]) -> None:
        """Check the tasks that are new or changed, and once more those that failed."""
        unchanged = {
            name
            for name, work in self.definitions.items()
            if name in definitions and definitions[name] == work
        }
        self.definitions = dict(definitions)
        self.runnable &= unchanged
        self.checking &= unchanged
        self._problems = {name: problem for name, problem in self._problems.items() if name in unchanged}
        self._recheck_at = {name: due for name, due in self._recheck_at.items() if name in unchanged}
        self._verified_at = {name: at for name, at in self._verified_at.items() if name in unchanged}
        unknown = sorted(self.definitions.keys() - self.runnable - self.checking)
        self.checking.update(unknown)
        for name in unknown:
            answer = partial(self._on_checked, name, definitions[name])
            if problem := self.mismatch(definitions[name]):
                answer(problem)
            else:
                self._driver.check(definitions[name], answer)

    def report_load_failure(self, name: str) -> bool:
        """Stop offering a task that failed to load for a job, and check it again.

        Return False, and change nothing, if the task has just passed such a check: the job is the cause.
        """
        if name in self.runnable:
            if name in self._verified_at and time.monotonic() - self._verified_at[name] < VERIFIED_SECONDS:
                return False
            self.runnable.remove(name)
            self._recheck_at[name] = 0.0
            self.recheck_tasks()
        return True

    def recheck_tasks(self) -> None:
        """Check the tasks that stopped loading, if they are due."""
        for name, due_at in [*self._recheck_at.items()]:
            if name not in self.checking and time.monotonic() >= due_at:
                self.checking.add(name)
                self._driver.check(
                    self.definitions[name], partial(self._on_checked, name, self.definitions[name])
                )
                self._on_change()

    def check_candidates(self, check_id: str, candidates: Mapping[str, TaskDefinition]) -> None:
        """Check tasks without offering them. A running check of the same definition is not restarted."""
        running, self._candidates = self._candidates, dict(candidates)
        self.candidate_results = CandidateResults(check_id=check_id)
        self._candidate_error_chars = min(MAX_ERROR_CHARS, MAX_ALL_ERRORS_CHARS // max(len(candidates), 1))
        for name, definition in candidates.items():
            if error := self.mismatch(definition):
                del self._candidates[name]
                self._set_candidate_result(name, error, wrong_kind=True)
            elif running.get(name) != definition:
                self._driver.check(definition, partial(self._on_candidate_checked, name, definition))

    def get_undecided_tasks(self, has_fault: bool) -> set[str]:
        """Return the tasks that the node may yet offer. A check that failed during a fault proves nothing."""
        if not has_fault:
            return self.checking
        return {name for name, work in self.definitions.items() if not self.mismatch(work)} - self.runnable

    def get_error(self, name: str) -> str:
        """Return why this node cannot run the task, or an empty string if it can or is still checking."""
        if name in self.runnable or name in self.checking:
            return ""
        return f"this node cannot run the task {name}: {self._problems.get(name, 'it is not registered')}"

    def mismatch(self, work: TaskDefinition) -> str:
        """Return why this is the wrong kind of node for `work`, or an empty string."""
        if bool(work.image) == self._driver.runs_images:
            return ""
        return f"this node runs {'only' if self._driver.runs_images else 'no'} container images"

    def _on_checked(self, name: str, work: TaskDefinition, problem: str) -> None:
        if self.definitions.get(name) != work:
            return
        self.checking.discard(name)
        if not problem:
            self.runnable.add(name)
        elif problem != self._problems.get(name):
            log.warning("not offering the task %s: %s", name, problem)
        self._problems[name] = problem
        if name in self._recheck_at and problem:
            self._recheck_at[name] = time.monotonic() + RECHECK_INTERVAL_SECONDS
        elif self._recheck_at.pop(name, None) is not None:
            self._verified_at[name] = time.monotonic()
        self._on_change()

    def _on_candidate_checked(self, name: str, definition: TaskDefinition, error: str) -> None:
        if self._candidates.get(name) == definition:
            del self._candidates[name]
            self._set_candidate_result(name, error)
            self._on_change()

    def _set_candidate_result(self, name: str, error: str, wrong_kind: bool = False) -> None:
        error = error[: max(self._candidate_error_chars, 1)]
        self.candidate_results.tasks[name].CopyFrom(CandidateResult(error=error, wrong_kind=wrong_kind))
