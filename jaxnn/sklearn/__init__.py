"""scikit-learn estimators that take raw tables."""

from jaxnn.sklearn.classifier import MLPClassifier
from jaxnn.sklearn.regressor import MLPRegressor

__all__ = ["MLPClassifier", "MLPRegressor"]
