"""Records, which are dicts of Python values."""

from streamreg.sources.records.columns import (
    Record,
    Slots,
    SlotsList,
    as_chunk,
    as_column,
    columns_of,
    values_of,
    with_date_order,
)
from streamreg.sources.records.source import RecordSchema, RecordSource, as_record, is_record
from streamreg.sources.records.values import holds_maps, is_blank, is_missing, kind_of, label_of

__all__ = [
    "Record",
    "RecordSchema",
    "RecordSource",
    "Slots",
    "SlotsList",
    "as_chunk",
    "as_column",
    "as_record",
    "columns_of",
    "holds_maps",
    "is_blank",
    "is_missing",
    "is_record",
    "kind_of",
    "label_of",
    "values_of",
    "with_date_order",
]
