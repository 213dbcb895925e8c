"""Libraries that only some sources need, and that are installed as extras."""

from importlib import import_module
from typing import Any

from streamreg.errors import UsageError


def import_extra(module: str, extra: str, what: str) -> Any:
    try:
        return import_module(module)
    except ImportError:
        raise UsageError(f"To read {what}, run: pip install 'streamreg[{extra}]'") from None
