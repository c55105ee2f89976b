"""Estimators and a parameter search with the interface of scikit-learn."""

from .classifier import MLPClassifier
from .regressor import MLPRegressor
from .search import MLPSearchCV

__all__ = ["MLPClassifier", "MLPRegressor", "MLPSearchCV"]
