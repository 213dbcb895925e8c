"""Every setting, defined once: keywords, YAML keys and flags all build the same `Settings`."""

from streamreg.settings.fields import (
    COLUMN_LISTS,
    DESCRIBING,
    FIELDS,
    FITTING,
    GROUPS,
    LATER_DATA,
    ONE_COLUMN,
    ONE_LABEL,
    ONLINE,
    RUNNING,
    TEXT_FILES,
)
from streamreg.settings.losses import LOSSES
from streamreg.settings.request import Settings, convert_all
from streamreg.settings.rules import idle_among, refuse_online
from streamreg.settings.values import choices_of, convert, description_of, shape_of, takes_mapping

__all__ = [
    "COLUMN_LISTS",
    "DESCRIBING",
    "FIELDS",
    "FITTING",
    "GROUPS",
    "LATER_DATA",
    "LOSSES",
    "ONE_COLUMN",
    "ONE_LABEL",
    "ONLINE",
    "RUNNING",
    "TEXT_FILES",
    "Settings",
    "choices_of",
    "convert",
    "convert_all",
    "description_of",
    "idle_among",
    "refuse_online",
    "shape_of",
    "takes_mapping",
]
