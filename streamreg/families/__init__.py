"""All that a loss means, a file for each. `settings.losses` is the table that names them."""

from pkgutil import resolve_name

from streamreg.errors import UsageError
from streamreg.families.base import Family, Figures
from streamreg.settings import LOSSES, Settings

__all__ = ["Family", "Figures", "family_for", "family_named"]


def family_named(name: str, parameter: float = 0.0) -> Family:
    if name not in LOSSES:
        raise UsageError(f"There is no loss {name!r}. Use {', '.join(LOSSES)}.", "loss")
    family: Family = resolve_name(LOSSES[name].family)(name, parameter)
    return family


def family_for(settings: Settings) -> Family:
    setting = LOSSES[settings.loss].parameter
    return family_named(settings.loss, float(getattr(settings, setting) or 0) if setting else 0.0)
