"""Reading the text formats: CSV and NDJSON."""
