"""Learning from records as they arrive. Each line imports only from the lines below it.

stream/        the command `streamreg stream`
regressor.py   `OnlineRegressor`, which adds a lock to a live model
saving/        from a live model to its files, and back
tables.py      many rows in one call
live.py        a live model: a learner with its intake, and the calls for one record
single/        the fast path for one ordinary record
intake/        the clock, late labels, and the counts of what became of each line
learner/       the model itself, which takes batches through `kernels.online`
options.py     the settings that a learner takes
"""

from streamreg.online.regressor import OnlineRegressor

__all__ = ["OnlineRegressor"]
