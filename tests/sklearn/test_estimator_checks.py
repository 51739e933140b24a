"""scikit-learn's own checks of an estimator."""

import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from jaxnn.sklearn import MLPClassifier, MLPRegressor

SMALL = {"hidden_layer_sizes": (16,), "n_members": 1, "max_iter": 30, "batch_size": 8}
_REPEATS = "A repeated row falls into several random batches, and a weighted row into one."


def expected_failures(estimator):
    return {
        "check_sample_weight_equivalence_on_dense_data": _REPEATS,
        "check_sample_weight_equivalence_on_sparse_data": _REPEATS,
    }


@pytest.mark.filterwarnings("default::sklearn.exceptions.DataConversionWarning")
@pytest.mark.filterwarnings("ignore:Can't check dok sparse matrix")
@parametrize_with_checks(
    [MLPClassifier(**SMALL), MLPRegressor(**SMALL)], expected_failed_checks=expected_failures
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)
