"""A JSON Schema of the experiment file, for editors, generated from the settings."""

from typing import Any

import msgspec

from streamreg.experiments.runs import SHARED
from streamreg.settings import FIELDS, FITTING, ONE_COLUMN, ONE_LABEL, description_of, shape_of
from streamreg.settings.fields import CUTS

Schema = dict[str, Any]

_NAME: Schema = {"type": ["string", "number", "boolean"]}  # YAML may take a name for any of these.
_PATHS: Schema = {"type": ["string", "array"], "items": {"type": "string"}}


def config_schema() -> Schema:
    settings = {name: _setting(name) for name in FITTING}
    own = {name: _reference(name) for name in settings if name not in SHARED}
    values = {name: {"type": "array", "minItems": 1, "items": one} for name, one in own.items()}
    sweep = _closed(values) | {"description": "Lists of values; each combination is a run."}
    model = {"type": "string", "description": "A saved model, to rank without training it."}
    experiment = _closed(own | {"sweep": _reference("sweep"), "model": model})
    experiment |= {"type": ["object", "null"], "dependentSchemas": {"model": {"maxProperties": 1}}}
    top = {
        "data": _PATHS | {"description": "Files, globs, folders or URLs to train on."},
        "test": _PATHS | {"description": "Data to rank the runs on, in place of a holdout."},
        "output": {"type": "string", "description": "The folder for the models and the report."},
        "experiments": {
            "type": "object",
            "description": "Named runs. Each overrides the settings at the top.",
            "additionalProperties": experiment,
        },
        **{name: _reference(name) for name in ("sweep", *settings)},
    }
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "streamreg experiments",
        **_closed(top),
        "required": ["data"],
        "$defs": settings | {"sweep": sweep},
    }


def _setting(name: str) -> Schema:
    forms: list[Schema] = [msgspec.json.schema(FIELDS[name].type)]
    forms[0].pop("description")
    if shape_of(name) == "list":
        forms = [{"type": "array", "items": _NAME}, _NAME]
    elif shape_of(name) == "mapping" and name not in CUTS:
        forms = [{"type": "object", "additionalProperties": _NAME}]
    elif name in (*ONE_COLUMN, *ONE_LABEL):
        forms = [_NAME]
    default = FIELDS[name].default
    shown = {"default": default} if isinstance(default, str | int | float) else {}
    return {"description": description_of(name), **shown, "anyOf": [*forms, {"type": "null"}]}


def _reference(name: str) -> Schema:
    return {"$ref": f"#/$defs/{name}"}


def _closed(properties: Schema) -> Schema:
    return {"type": "object", "properties": properties, "additionalProperties": False}
