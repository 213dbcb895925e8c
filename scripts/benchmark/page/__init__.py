"""The tables and the chart of docs/benchmarks.md, from the benchmark's `--json` files."""
