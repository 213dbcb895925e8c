"""Finding files, and reading the typed formats: Parquet and Arrow IPC."""
