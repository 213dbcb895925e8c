"""The workloads: `catalog` names them, `recipes` makes their rows and `writers` their files."""
