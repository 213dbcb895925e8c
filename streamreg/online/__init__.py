"""Learning from records as they arrive."""

from streamreg.online.regressor import OnlineRegressor

__all__ = ["OnlineRegressor"]
