"""streamreg beside its peers: `python -m scripts.benchmark --help`.

    groups/       the cases, by subject: each is data, contenders and targets
    data/         the workloads, and how they are generated
    ours/ peers/  the contenders: functions of a `Job`, in modules that import only what they use
    measure.py    runs contenders in turn, each time in a fresh `child.py`
    targets.py    what is compared with what; `markdown.py` prints it
    page/         writes the figures into docs/benchmarks.md

This file and those of `ours/` and `peers/` import nothing, or every start-up would pay for it.
"""
