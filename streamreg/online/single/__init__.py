"""One ordinary record at a time, without the fixed cost of a batch; start at `fast_path`."""
