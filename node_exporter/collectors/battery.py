"""Whether this machine runs on its battery."""

import sys
from pathlib import Path

import psutil

from node_exporter.collectors.cgroup import read_words

POWER_SUPPLIES = Path("/sys/class/power_supply")


def on_battery(directory: Path = POWER_SUPPLIES) -> bool | None:
    """Return whether a system battery or a UPS powers the machine, or None if it has neither."""
    if sys.platform != "linux":
        battery = psutil.sensors_battery()
        return None if battery is None or battery.power_plugged is None else not battery.power_plugged
    # psutil reads one battery, chosen by name, which may be a peripheral's or an idle second one.
    batteries: list[Path] = []
    ups_units: list[Path] = []
    adapters: list[Path] = []
    supplies_by_type = {"Battery": batteries, "UPS": ups_units}
    for supply in directory.glob("*"):
        if _read_attribute(supply, "scope") != "Device" and _read_attribute(supply, "present") != "0":
            supplies_by_type.get(_read_attribute(supply, "type"), adapters).append(supply)
    # An adapter that is plugged into a UPS stays online during a power failure.
    if any(map(_is_ups_discharging, ups_units)):
        return True
    if not batteries:
        return False if ups_units else None
    if any(map(_is_adapter_online, adapters)):
        return False
    statuses = {_read_attribute(battery, "status") for battery in batteries}
    if "Discharging" in statuses or "Charging" in statuses:
        return "Discharging" in statuses
    return any(_read_attribute(adapter, "online") == "0" for adapter in adapters)


def _read_attribute(supply: Path, name: str) -> str:
    return " ".join(read_words(supply / name))


def _is_ups_discharging(ups: Path) -> bool:
    return _read_attribute(ups, "status") == "Discharging" or _read_attribute(ups, "online") == "0"


def _is_adapter_online(adapter: Path) -> bool:
    """Return whether `adapter` supplies power. A USB-C port is also online while it powers a peripheral."""
    roles = [read_words(path) for path in adapter.glob("device/typec/*/power_role")]
    is_source = any("[source]" in role for role in roles) and not any("[sink]" in role for role in roles)
    return _read_attribute(adapter, "online") not in ("", "0") and not is_source
