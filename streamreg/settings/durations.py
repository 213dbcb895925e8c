"""Lengths of time as settings write them, such as 30m or 1.5h."""

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}

PATTERN = rf"^(?=.*[1-9])[0-9]{{1,12}}(\.[0-9]{{1,12}})?({'|'.join(_SECONDS)})$"
HOW = f"Use a number of records, or a duration such as 30m, in {', '.join(_SECONDS)}."


def seconds_in(duration: str) -> float:
    """Of a duration that matches `PATTERN`."""
    unit = duration.lstrip("0123456789.")
    return float(duration.removesuffix(unit)) * _SECONDS[unit]
