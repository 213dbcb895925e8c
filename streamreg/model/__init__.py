"""The result of a fit as plain data: the record, its summary, and its file."""
