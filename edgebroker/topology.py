"""The topology file: sites and their links, registered tasks, and scenarios."""

import json
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    StringConstraints,
    ValidationError,
    model_validator,
)

from edgebroker.domain import Tier
from edgebroker.errors import InvalidInput
from edgebroker.files import MAX_TOML_BYTES, read_toml
from edgebroker.limits import MAX_CORES, NAME_PATTERN, NAME_RULE
from edgebroker.units import parse_cores

DEFAULT_SCENARIOS = ("broadband", "iot", "mission-critical")

Name = Annotated[str, StringConstraints(pattern=f"^{NAME_PATTERN}$")]


def _parse_tier(value: object) -> Tier:
    try:
        return value if isinstance(value, Tier) else Tier.parse(str(value))
    except InvalidInput as error:
        raise ValueError(str(error)) from None


def _parse_cores(value: object) -> object:
    try:
        return parse_cores(value) if isinstance(value, str) else value
    except InvalidInput as error:
        raise ValueError(str(error)) from None


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Site(_Table):
    """`hosts` and `cores` describe simulated and `dev` hosts; live hosts register themselves."""

    tier: Annotated[Tier, BeforeValidator(_parse_tier), PlainSerializer(lambda tier: tier.label)]
    hosts: int = Field(default=0, ge=0, le=100_000)
    cores: Annotated[float, BeforeValidator(_parse_cores)] = Field(default=0, ge=0, le=MAX_CORES)
    links: tuple[str, ...] = ()

    @model_validator(mode="after")
    def _hosts_have_cores(self) -> Self:
        if self.hosts and not self.cores:
            raise ValueError("it has hosts but no cores; add `cores = N`, the cores of each host")
        return self


class Task(_Table):
    """Work that devices may ask for by name. `env` lists the variables that a device may set."""

    command: tuple[str, ...] = ()
    python: Annotated[str, StringConstraints(pattern=r"^([\w.]+:[\w.]+)?$")] = ""
    image: Annotated[str, StringConstraints(max_length=512)] = ""
    env: tuple[str, ...] = ()
    # Not serialized at its default: a broker recognizes its topology file by the digest of this JSON.
    shared_workers: bool = Field(default=False, exclude_if=lambda value: not value)

    @model_validator(mode="after")
    def _has_one_kind(self) -> Self:
        if self.shared_workers and not self.python:
            raise ValueError("`shared_workers` applies only to a `python` task; remove it")
        if bool(self.command or self.image) == bool(self.python):
            raise ValueError(
                'give either `command = ["program", "argument"]` or `python = "module:function"`'
            )
        return self


def _parse_share(value: object) -> object:
    match value:
        case None:
            return None
        case float() if 0 < value < 1:
            return value
        case str() if re.fullmatch(r"[1-9]\d?(\.\d+)? ?%", value):
            return float(value[:-1]) / 100
    raise ValueError('write a percentage from 1 to 99 in quotes, as in "40%"')


class Scenario(_Table):
    """A class of traffic that competes for near capacity: the cores of far-edge and edge sites."""

    importance: Literal["low", "normal", "high"] = "normal"
    share: Annotated[float | None, BeforeValidator(_parse_share)] = None

    @model_validator(mode="after")
    def _has_one_preference(self) -> Self:
        if self.share and self.importance != "normal":
            raise ValueError("give either `importance` or `share`, not both")
        return self

    @property
    def has_preference(self) -> bool:
        return bool(self.share) or self.importance != "normal"


class Topology(_Table):
    version: Literal[1] = 1
    sites: dict[Name, Site] = Field(min_length=1, max_length=2000)
    tasks: dict[Name, Task] = Field(default={}, max_length=1000)
    scenarios: dict[Name, Scenario] = Field(
        default={name: Scenario() for name in DEFAULT_SCENARIOS}, min_length=1, max_length=32
    )

    @property
    def has_preferences(self) -> bool:
        return any(scenario.has_preference for scenario in self.scenarios.values())

    @model_validator(mode="after")
    def _links_exist(self) -> Self:
        for name, site in self.sites.items():
            for link in site.links:
                if link not in self.sites:
                    raise ValueError(
                        f"site {name!r} links to {link!r}, which is not a site; add [sites.{link}]"
                    )
        return self

    @model_validator(mode="after")
    def _shares_fit(self) -> Self:
        if (total := sum(scenario.share or 0 for scenario in self.scenarios.values())) > 1.0001:
            raise ValueError(f"the scenarios' shares add up to {total:.0%}; lower them to 100% or less")
        return self

    def reachable(self, origin: str) -> tuple[str, ...]:
        """The sites where a job from `origin` may run: the origin, then its links in order."""
        return tuple(dict.fromkeys((origin, *self.sites[origin].links)))

    def default_origin(self) -> str | None:
        """The only far-edge site, or the only site."""
        far_edge = [name for name, site in self.sites.items() if site.tier is Tier.FAR_EDGE]
        candidates = far_edge or list(self.sites)
        return candidates[0] if len(candidates) == 1 else None


def parse_topology(data: dict[str, Any], source: str) -> Topology:
    try:
        return Topology.model_validate(data)
    except ValidationError as error:
        # A misspelt key is also a missing one; the misspelling is the more useful to hear of.
        problem = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        where = ".".join(str(part) for part in problem["loc"] if part != "[key]")
        if problem["loc"][-1:] == ("[key]",):
            message = NAME_RULE
        else:
            message = {
                "extra_forbidden": "unknown key; check its spelling",
                "missing": "this key is required",
                "tuple_type": 'write a list, as in ["a", "b"]',
                "string_pattern_mismatch": 'write "module:function"',
            }.get(problem["type"], problem["msg"].removeprefix("Value error, "))
        raise InvalidInput(f"bad topology {source}: {where + ': ' if where else ''}{message}") from None


def topology_from_json(text: str | bytes, source: str) -> Topology:
    if len(text) > 2 * MAX_TOML_BYTES:
        raise InvalidInput(f"the topology {source} is over 2 MiB")
    try:
        return parse_topology(json.loads(text), source)
    except (ValueError, RecursionError):
        raise InvalidInput(f"the topology {source} is not valid JSON") from None


def load_topology(path: Path) -> Topology:
    return parse_topology(read_toml(path, "topology"), str(path))
