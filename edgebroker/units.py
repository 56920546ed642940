"""Durations, sizes and core counts as people type them."""

import re

from edgebroker.errors import InvalidInput

_MAX_CHARS = 64
_NUMBER = r"(\d+\.?\d*(?:e[+-]?\d{1,2})?|\.\d+)"
_SECONDS = {
    unit: seconds
    for units, seconds in {
        "ns": 1e-9,
        "us \u00b5s \u03bcs usec microsecond microseconds": 1e-6,
        "ms msec msecs millis millisecond milliseconds": 0.001,
        "s sec secs second seconds": 1.0,
        "m min mins minute minutes": 60.0,
        "h hr hrs hour hours": 3600.0,
        "d day days": 86_400.0,
        "w wk week weeks": 7 * 86_400.0,
        "y yr year years": 365 * 86_400.0,
    }.items()
    for unit in units.split()
}
_SEXAGESIMAL = r"([0-5]?\d(?:\.\d+)?)"
# Each pattern, and the units of its groups. The first three are the forms of Slurm and PBS.
_POSITIONAL_DURATIONS = {
    rf"(\d+):{_SEXAGESIMAL}": "ms",
    rf"(?:(\d+)(?::| days?, | days? ))?(\d+):([0-5]?\d):{_SEXAGESIMAL}": "dhms",
    rf"(\d+)-(\d+)(?::([0-5]?\d)(?::{_SEXAGESIMAL})?)?": "dhms",
    # ISO 8601.
    rf"p(?=.)(?:(\d+)w)?(?:(\d+)d)?(?:t(?=.)(?:{_NUMBER}h)?(?:{_NUMBER}m)?(?:{_NUMBER}s)?)?": "wdhms",
}
_BYTES = {"": 1, "b": 1, "byte": 1, "bytes": 1} | {
    unit: base**power
    for power, prefix in enumerate(("kilo", "mega", "giga", "tera", "peta"), start=1)
    for base, units in (
        (1024, (prefix[0], f"{prefix[0]}i", f"{prefix[0]}ib")),
        (1000, (f"{prefix[0]}b", f"{prefix}byte", f"{prefix}bytes")),
    )
    for unit in units
}


def parse_duration(text: str) -> float:
    """Return the seconds in `90`, `250ms`, `1h30m`, `1:30:00`, `1-00:00:00` or `PT90M`."""
    compact = text.strip().lower()
    if len(compact) <= _MAX_CHARS:
        if re.fullmatch(_NUMBER, compact):
            return float(compact)
        part = rf"{_NUMBER} *([^\W\d]+),? *(?:and )?"
        parts = re.findall(part, compact)
        if parts and not re.sub(part, "", compact) and all(unit in _SECONDS for _, unit in parts):
            return sum(float(number) * _SECONDS[unit] for number, unit in parts)
        for pattern, units in _POSITIONAL_DURATIONS.items():
            if match := re.fullmatch(pattern, compact):
                numbers = map(float, match.groups("0"))
                return sum(number * _SECONDS[unit] for number, unit in zip(numbers, units, strict=True))
    raise InvalidInput(
        f"{text[:_MAX_CHARS]!r} is not a duration; write it as 250ms, 5s, 10m, 1h30m, 2d or 1:30:00"
    )


def parse_size(text: str) -> int:
    """Return the bytes in `512MiB`, `2G` (powers of 1024) or `2GB` (powers of 1000)."""
    match = re.fullmatch(rf"{_NUMBER} *([a-z]*)", text.strip().lower()) if len(text) <= _MAX_CHARS else None
    if not match or match[2] not in _BYTES:
        raise InvalidInput(f"{text[:_MAX_CHARS]!r} is not a size; write it as 512MiB or 2GiB")
    return round_bytes(float(match[1]) * int(_BYTES[match[2]]))


def round_bytes(size: float) -> int:
    """Round to whole bytes. A positive size never becomes 0, which usually means "no limit"."""
    return round(size) or int(size > 0)


def parse_cores(text: str) -> float:
    """Return the cores in `2`, `0.5`, `500m` (thousandths, as in Kubernetes) or `2 cores`."""
    pattern = rf"{_NUMBER} *(?:(m|millicores?)|(?i:cores?|v?cpus?))?"
    match = re.fullmatch(pattern, text.strip()) if len(text) <= _MAX_CHARS else None
    if not match:
        raise InvalidInput(f"{text[:_MAX_CHARS]!r} is not a number of cores; write it as 2, 0.5 or 500m")
    return float(match[1]) / (1000 if match[2] else 1)


def format_size(size: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if size < 1024:
            return f"{size:.4g} {unit}"
        size /= 1024
    return f"{size:.4g} TiB"
