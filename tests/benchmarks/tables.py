"""The estimators' defaults on real tables, beside their peers'.

The folder holds the twelve tables as <name>.csv.gz, each with its target in the last column.
Every contestant and seed runs in a fresh process, so compilation counts.
"""

import argparse
import statistics
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from harness import FASHION_MNIST, describe_machine, fashion_mnist, in_fresh_process
from sklearn import datasets, neural_network
from sklearn.metrics import log_loss
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import jaxnn.sklearn

CLASSES = ["adult", "bank_marketing", "credit_german", "letter", "spambase", "magic"]
VALUES = ["abalone", "bike_sharing", "concrete", "wine_quality", "power_plant", "protein"]


def split(folder, name, most=4000):
    table = pd.read_csv(folder / f"{name}.csv.gz")
    table = table.iloc[np.random.default_rng(0).permutation(len(table))]
    x, y, rows = table.iloc[:, :-1], table.iloc[:, -1].to_numpy(), min(most, 3 * len(table) // 4)
    return x.iloc[:rows], y[:rows], x.iloc[rows:], y[rows:]


def build(who, classifies, seed, text_columns=()):
    if who == "CatBoost":
        import catboost

        kind = catboost.CatBoostClassifier if classifies else catboost.CatBoostRegressor
        return kind(
            random_seed=seed, cat_features=text_columns, verbose=0, allow_writing_files=False
        )
    if who == "RealMLP-TD":
        import pytabkit

        kind = pytabkit.RealMLP_TD_Classifier if classifies else pytabkit.RealMLP_TD_Regressor
    else:
        module = jaxnn.sklearn if who == "jaxnn" else neural_network
        kind = module.MLPClassifier if classifies else module.MLPRegressor
    return kind(random_state=seed)


def run(who, seed, classifies, x, y, x_test, y_test):
    """Return the error, the log loss (or NaN) and the seconds that `fit` took."""
    text = [name for name in getattr(x, "columns", ()) if x[name].dtype.kind not in "if"]
    if who == "CatBoost":
        x, x_test = (part.fillna(dict.fromkeys(text, "missing")) for part in (x, x_test))
    model, start = build(who, classifies, seed, text), time.perf_counter()
    model.fit(x, y)
    seconds, predicted = time.perf_counter() - start, model.predict(x_test).ravel()
    if classifies:
        return (predicted != y_test).mean(), log_loss(y_test, model.predict_proba(x_test)), seconds
    return np.sqrt(((predicted - y_test) ** 2).mean()) / y_test.std(), np.nan, seconds


def run_suite(who, seed, folder):
    return np.array([run(who, seed, n in CLASSES, *split(folder, n)) for n in CLASSES + VALUES])


def suite(options):
    for seed in range(options.seeds):
        for who in ("jaxnn", "CatBoost"):
            errors, log_losses, seconds = in_fresh_process(run_suite, who, seed, options.data).T
            print(
                f"{who}, seed {seed}: score {statistics.geometric_mean(errors + 0.01):.4f}, "
                f"log loss {statistics.geometric_mean(log_losses[: len(CLASSES)]):.4f}, "
                f"{seconds.sum():.1f} s; errors {errors.round(4).tolist()}",
                flush=True,
            )


def small(options):
    folds = KFold(5, shuffle=True, random_state=0)
    for name in ("iris", "wine", "breast_cancer", "digits", "diabetes"):
        x, y = getattr(datasets, f"load_{name}")(return_X_y=True)
        ours, theirs = (build(who, name != "diabetes", 0) for who in ("jaxnn", "scikit-learn"))
        models = ours, make_pipeline(StandardScaler(), theirs)
        scores = [cross_val_score(model, x, y, cv=folds).mean() for model in models]
        print(f"{name}: jaxnn {scores[0]:.4f}, scikit-learn {scores[1]:.4f}", flush=True)


def large(options):
    for name in ("letter", "protein"):
        for who in ("jaxnn", *["RealMLP-TD"] * options.realmlp):
            error, _, seconds = run(who, 0, name in CLASSES, *split(options.data, name, 10**9))
            print(f"{name}, {who}: error {error:.4f} in {seconds:.0f} s", flush=True)


def fashion(options):
    data = fashion_mnist(FASHION_MNIST, standardised=False)
    for who in ("jaxnn", "scikit-learn"):
        error, _, seconds = in_fresh_process(run, who, 0, True, *data)
        print(f"raw Fashion-MNIST, {who}: {1 - error:.2%} in {seconds:.0f} s", flush=True)


def main():
    parts = {part.__name__: part for part in (suite, small, large, fashion)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--realmlp", action="store_true", help="needs pytabkit, and ten minutes")
    options = parser.parse_args()
    warnings.simplefilter("ignore")  # scikit-learn's MLP seldom converges
    describe_machine("scikit-learn", "catboost")
    for name in options.parts:
        parts[name](options)


if __name__ == "__main__":
    main()
