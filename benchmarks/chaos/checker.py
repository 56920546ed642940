"""Judges a run from two files: what the clients were told, and the diary that the jobs themselves wrote.

It imports nothing of edgebroker.
"""

import json
from collections import Counter, defaultdict
from dataclasses import dataclass, field

# A job that may run again is given up as lost only after losing this many nodes.
MAX_LOSSES = 10


@dataclass
class Story:
    """Everything that is known of one job. Runs are (job id, attempt)."""

    told: dict = field(default_factory=lambda: defaultdict(list))
    starts: list = field(default_factory=list)
    ends: list = field(default_factory=list)


def read_stories(told, diary):
    stories = defaultdict(Story)
    for note in map(json.loads, told.read_text().splitlines()):
        stories[note.pop("key")].told[note.pop("event")].append(note)
    for event, key, job_id, attempt in map(str.split, diary.read_text().splitlines()):
        runs = stories[key].starts if event == "start" else stories[key].ends
        runs.append((int(job_id), int(attempt)))
    return stories


def problems_of(key, story):
    told = story.told
    if not told["asked"]:
        yield "nobody submitted it"
        return
    quirk = told["asked"][0]["quirk"]
    if quirk == "at-most-once" and len(story.starts) > 1:
        yield f"it is at-most-once, and ran {len(story.starts)} times"
    if len(set(story.starts)) < len(story.starts):
        yield "one attempt ran twice"
    for error in told["error"]:
        yield f"its client got an error: {error['message']}"
    counts = [len(told[event]) for event in ("acknowledged", "result", "listed")]
    if counts != [1, 1, 1]:
        yield "it was lost or doubled: acknowledged {}, results {}, in the store {}".format(*counts)
        return
    job_id, result, listed = told["acknowledged"][0]["id"], told["result"][0], told["listed"][0]
    if result["id"] != job_id or any(result[name] != value for name, value in listed.items()):
        yield f"its result changed: job {job_id} was told {result}, and later {listed}"
    if any(run_id != job_id or attempt > result["attempts"] for run_id, attempt in story.starts):
        yield f"it ran without the broker knowing: {story.starts}"
    if result["state"] == "succeeded":
        if (job_id, result["attempts"]) not in story.ends:
            yield "it is said to have succeeded, but that attempt never reached its end"
        if result["stdout"] != f"{key} {result['attempts']}\n":
            yield f"it has the wrong output: {result['stdout']!r}"
    elif not _is_excused(quirk, result):
        yield f"it ended {result['state']} for no good reason: {result}"


def _is_excused(quirk, result):
    if result["state"] == "lost":
        return quirk == "at-most-once" or result["losses"] >= MAX_LOSSES
    return result["state"] == quirk == "cancelled"


def check(told, diary):
    """Returns the problems, and counts of what happened."""
    stories = read_stories(told, diary)
    problems = [f"{key}: {problem}" for key, story in stories.items() for problem in problems_of(key, story)]
    counts = Counter(
        f"ended {result['state']}" for story in stories.values() for result in story.told["result"]
    )
    for story in stories.values():
        counts["at-most-once"] += story.told["asked"] == [{"quirk": "at-most-once"}]
        counts["ran more than once"] += len(story.starts) > 1
    return problems, counts
