"""streamreg as scikit-learn estimators. They need the `sklearn` extra."""

from streamreg.sklearn.classifier import StreamClassifier
from streamreg.sklearn.regressor import StreamRegressor

__all__ = ["StreamClassifier", "StreamRegressor"]
