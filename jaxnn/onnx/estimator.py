"""A whole estimator as an ONNX model: its columns, its members and its outputs."""

import json
from typing import Any

import jax
import numpy as np
from sklearn.base import is_classifier
from sklearn.utils.validation import check_is_fitted

from jaxnn.onnx.graph import Graph, ModelProto, check_size
from jaxnn.onnx.network import add_network
from jaxnn.onnx.table import add_reader
from jaxnn.runtime import members
from jaxnn.sklearn.base import BaseMLP


def estimator_model(estimator: Any) -> ModelProto:
    if not isinstance(estimator, BaseMLP):
        raise TypeError(
            "Give a network with its parameters, or one of jaxnn.sklearn's estimators, "
            f"not a lone {type(estimator).__name__}."
        )
    check_is_fitted(estimator)
    graph, net, (stacked, picks) = Graph(), estimator.net_, jax.device_get(estimator._ensemble)
    picked, counts = np.unique(picks, return_counts=True)
    check_size(len(picked) * net.weight_count)
    x = add_reader(graph, estimator._reader)
    each = [add_network(graph, net, members.take(stacked, i), x, logits=True) for i in picked]
    shares = zip(each, counts / len(picks), strict=True)
    z = graph.op("Sum", *(graph.op("Mul", *pair) for pair in shares))
    return (_probabilities if is_classifier(estimator) else _values)(graph, estimator, z)


def _probabilities(graph: Graph, classifier: Any, z: str) -> ModelProto:
    if classifier.n_outputs_ == 1:  # the logit of the second class, against 0 for the first
        z = graph.op("Mul", z, [0, 1])
    outputs = graph.op("Sigmoid" if classifier._multilabel else "Softmax", z)
    model = graph.model(outputs, np.float32, len(classifier.classes_))
    model.metadata_props.add(key="classes", value=json.dumps(list(map(str, classifier.classes_))))
    return model


def _values(graph: Graph, regressor: Any, z: str) -> ModelProto:
    outputs = graph.op("Exp", z) if regressor.net_.loss == "poisson" else z
    outputs = graph.cast(graph.clip(outputs, *regressor._limits()), float)
    outputs = graph.op("Mul", outputs, graph.constant(regressor.target_scale_, float))
    outputs = graph.op("Add", outputs, graph.constant(regressor.target_shift_, float))
    if regressor.n_outputs_ == 1:
        return graph.model(graph.columns(outputs, 0), float)
    return graph.model(outputs, float, regressor.n_outputs_)
