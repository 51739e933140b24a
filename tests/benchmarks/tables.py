"""The estimators' defaults on real tables, beside their peers'. suite.py describes the folder.

Every contestant and seed runs in a fresh process, so compilation counts.
"""

import argparse
import itertools
import resource
import subprocess
import sys
import tempfile
import time
import timeit
import warnings
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import series
from harness import (
    FASHION_MNIST,
    describe_machine,
    fashion_mnist,
    in_fresh_process,
    interleave,
    median_ratio,
)
from sklearn import datasets, neural_network
from sklearn.metrics import log_loss
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from suite import CLASSES, LARGE, TEXTS, VALUES, split, split_text

import jaxnn.sklearn

RUN_ONNX = """
import sys; sys.modules["jax"] = None
import numpy as np, onnxruntime
feed = {k: v.astype(object) if v.dtype.kind == "U" else v for k, v in np.load("feed.npz").items()}
session = onnxruntime.InferenceSession("model.onnx")
np.save("outputs", session.run(None, {i.name: feed[i.name] for i in session.get_inputs()})[0])
"""


def text_columns(x):
    return [name for name in getattr(x, "columns", ()) if x[name].dtype.kind not in "bif"]


def build(who, classifies, seed, text=(), **options):
    if who == "CatBoost":
        import catboost

        kind = catboost.CatBoostClassifier if classifies else catboost.CatBoostRegressor
        options |= {"cat_features": text, "verbose": 0, "allow_writing_files": False}
    else:
        module = jaxnn.sklearn if who == "jaxnn" else neural_network
        kind = module.MLPClassifier if classifies else module.MLPRegressor
    return kind(random_state=seed, **options)


def filled(x, gap="missing"):
    return x.fillna(dict.fromkeys(text_columns(x), gap))


def run(who, seed, classifies, x, y, x_test, y_test):
    """Return the error, the log loss (or NaN) and the seconds that `fit` took."""
    if who == "CatBoost":
        x, x_test = filled(x), filled(x_test)
    model, start = build(who, classifies, seed, text_columns(x)), time.perf_counter()
    model.fit(x, y)
    seconds, predicted = time.perf_counter() - start, model.predict(x_test).ravel()
    if classifies:
        return (predicted != y_test).mean(), log_loss(y_test, model.predict_proba(x_test)), seconds
    return np.sqrt(((predicted - y_test) ** 2).mean()) / y_test.std(), np.nan, seconds


def run_all(who, seed, folder, names, large=False):
    return np.array([run(who, seed, n in CLASSES, *split(folder, n, large)) for n in names])


def suite(options):
    names = CLASSES + VALUES
    for seed in range(options.seeds):
        for who in options.who:
            errors, log_losses, seconds = in_fresh_process(
                run_all, who, seed, options.data, names
            ).T
            score = geometric_mean(np.delete(errors, names.index("meats")) + 0.01)
            print(
                f"{who}, seed {seed}: score without meats {score:.4f}, "
                f"log loss {geometric_mean(log_losses[: len(CLASSES)]):.4f}, "
                f"{seconds.sum():.1f} s; {dict(zip(names, errors.round(4).tolist(), strict=True))}",
                flush=True,
            )


def large(options):
    for who in options.who:
        errors, _, seconds = in_fresh_process(run_all, who, 0, options.data, LARGE, True).T
        print(
            f"{who} on {LARGE}: score {geometric_mean(errors + 0.01):.4f} {errors.round(4)}, "
            f"{geometric_mean(seconds):.1f} s {seconds.round(1)}",
            flush=True,
        )


def interval_ends(who, x, y, x_test):
    if who == "jaxnn":
        return build(who, False, 0).fit(x, y).predict_interval(x_test).T
    losses = "Quantile:alpha=0.05", "Quantile:alpha=0.95"
    models = (build(who, False, 0, text_columns(x), loss_function=loss) for loss in losses)
    return [model.fit(filled(x), y).predict(filled(x_test)) for model in models]


def intervals(options):
    """The interval score is the width, plus 20 times the distance by which a target is outside."""
    for who in options.who:
        found = []
        for name in VALUES:
            x, y, x_test, y_test = split(options.data, name)
            low, high = interval_ends(who, x, y, x_test)
            miss = np.maximum(low - y_test, 0) + np.maximum(y_test - high, 0)
            thirds = np.array_split(miss[np.argsort(low + high)] == 0, 3)
            score = (high - low + 20 * miss).mean() / y_test.std()
            found.append(((miss == 0).mean(), score, min(third.mean() for third in thirds)))
        coverage, score, _ = np.mean(found, 0)
        print(
            f"{who}: 90% intervals cover {coverage:.1%}, and {np.min(found, 0)[2]:.1%} in the "
            f"worst third of any table; mean interval score {score:.3f}",
            flush=True,
        )


def exported(options):
    worst = 0
    for name in CLASSES + VALUES:
        x, y, x_test, _ = split(options.data, name)
        model, x_test = build("jaxnn", name in CLASSES, 0).fit(x, y), x_test[:20_000]
        kinds = {c.name: str if c.kind == "category" else float for c in model.columns_}
        feed = {k: v.to_numpy(kinds[k]) for k, v in filled(x_test, "").items()}
        with tempfile.TemporaryDirectory() as folder:
            jaxnn.onnx.export(Path(folder, "model.onnx"), model)
            np.savez(Path(folder, "feed"), **feed)
            subprocess.run([sys.executable, "-c", RUN_ONNX], cwd=folder, check=True)
            outputs = np.load(Path(folder, "outputs.npy"))
        wanted = getattr(model, "predict_proba", model.predict)(x_test)
        worst = max(worst, difference := abs(outputs - wanted).max() / wanted.std())
        print(f"{name}: {difference:.1e}", flush=True)
    print(f"onnxruntime differs by at most {worst:.1e} of the outputs' deviation")


def predicting(options):
    for name in ("adult", "protein", "hotel_rates", "letter"):
        x, y, x_test, _ = split(options.data, name)
        model = build("jaxnn", name in CLASSES, 0).fit(x, y)
        rows = x_test.sample(100_000, replace=True, random_state=0)
        seconds = timeit.repeat(lambda: model.predict(rows), number=1, repeat=4)  # noqa: B023
        print(f"{name}, 100,000 rows: {min(seconds):.3f} s; first {seconds[0]:.3f} s", flush=True)


def calendar(x):
    """What CatBoost gets in place of a date."""
    date = x["date"].dt
    parts = {
        "year": date.year + date.day_of_year / 366,
        "month": date.month,
        "day": date.day_of_year,
        "weekday": date.day_of_week,
        "hour": date.hour + date.minute / 60,
    }
    return x.drop(columns="date").assign(**parts)


def forecasts(options):
    """Train on the first four fifths. An error is the RMSE over the whole series' deviation."""
    for names, load in (series.REAL, series.real), (series.GENERATED, series.generated):
        found = []
        for name, seed in itertools.product(names, range(options.seeds)):
            x, y = load(name)
            rows, start = 4 * len(y) // 5, time.perf_counter()
            ours = build("jaxnn", False, seed).fit(x[:rows], y[:rows])
            seconds = time.perf_counter() - start
            theirs = build("CatBoost", False, seed, text_columns(calendar(x))).fit(
                calendar(x[:rows]), y[:rows]
            )
            each = ours.predict(x[rows:]), theirs.predict(calendar(x[rows:]))
            low, high = ours.predict_interval(x[rows:]).T
            errors = (np.sqrt(np.mean((p - y[rows:]) ** 2)) / y.std() for p in each)
            found.append((*errors, ((low <= y[rows:]) & (y[rows:] <= high)).mean(), seconds))
        found = np.reshape(found, (len(names), -1, 4)).mean(1)
        for name, (ours, theirs, covered, seconds) in zip(names, found, strict=True):
            print(f"{name}: {ours:.3f} in {seconds:.1f} s, CatBoost {theirs:.3f}; {covered:.0%} in")
        ratio = geometric_mean(found[:, 0] / found[:, 1])
        print(f"ratio {ratio:.3f}; {found[:, 2].mean():.1%} covered", flush=True)


def run_on_text(who, seed, name):
    x, y, x_test, y_test = split_text(name)
    options = {"text_features": list(x), "iterations": 400} if who == "CatBoost" else {}
    model, start = build(who, name == "training_data", seed, None, **options), time.perf_counter()
    model.fit(x, y)
    seconds, predicted = time.perf_counter() - start, model.predict(x_test).ravel()
    if name == "training_data":
        return (predicted != y_test).mean(), seconds
    return np.sqrt(((predicted - y_test) ** 2).mean()) / y_test.std(), seconds


def many_reviews(rows):
    """Each joins halves of two real reviews. Return the seconds, and the process's peak in GB."""
    x, y, *_ = split_text("training_data")
    words, pairs = (
        x["review"].str.split().tolist(),
        np.random.default_rng(0).integers(len(x), size=(rows, 2)),
    )
    texts = [" ".join(words[i][::2] + words[j][1::2]) for i, j in pairs]
    start = time.perf_counter()
    build("jaxnn", True, 0).fit({"review": texts}, y[pairs[:, 0]])
    return time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def texts(options):
    for name, who in itertools.product(TEXTS, options.who):
        found = [in_fresh_process(run_on_text, who, seed, name) for seed in range(options.seeds)]
        print("{}, {}: {:.3f} in {:.1f} s".format(name, who, *np.mean(found, 0)), flush=True)
    print("100,000 reviews: {:.0f} s, {:.2f} GB".format(*in_fresh_process(many_reviews, 100_000)))


def serving(options):
    for name in ("adult", "wa_churn", "magic"):
        x, y, *_ = split(options.data, name)
        x = filled(x)
        ours, theirs = (
            build(who, True, 0, text_columns(x)).fit(x, y) for who in ("jaxnn", "CatBoost")
        )
        row = x.iloc[:1]
        cases = {
            "jaxnn": (ours, row),
            "dict": (ours, row.iloc[0].to_dict()),
            "CatBoost": (theirs, row),
        }
        calls = {
            who: partial(timeit.timeit, partial(model.predict_proba, given), number=500)
            for who, (model, given) in cases.items()
        }
        _, times = interleave(calls, 15)
        shown = ", ".join(f"{who} {np.median(t) * 2000:.0f}" for who, t in times.items())
        ratio = median_ratio(times["jaxnn"], times["CatBoost"])
        print(f"{name}, microseconds for one row: {shown}; ratio {ratio:.2f}", flush=True)


def smooth(options):
    grid = np.linspace(1, 9, 161)[:, None]
    for power in (1, 2):
        for seed in range(options.seeds):
            x = np.random.default_rng(seed).uniform(0, 10, (300, 1))
            model = build("jaxnn", False, seed).fit(x, 3 * x[:, 0] ** power)
            off = abs(np.diff(model.predict(grid)) / np.diff(3 * grid[:, 0] ** power) - 1).max()
            print(f"3 x^{power}: slopes within {off:.1%}; {model.predict([[11]])[0]:.1f} at 11")


def small(options):
    folds = KFold(5, shuffle=True, random_state=0)
    for name in ("iris", "wine", "breast_cancer", "digits", "diabetes"):
        x, y = getattr(datasets, f"load_{name}")(return_X_y=True)
        ours, theirs = (build(who, name != "diabetes", 0) for who in ("jaxnn", "scikit-learn"))
        models = ours, make_pipeline(StandardScaler(), theirs)
        scores = [cross_val_score(model, x, y, cv=folds).mean() for model in models]
        print(f"{name}: jaxnn {scores[0]:.4f}, scikit-learn {scores[1]:.4f}", flush=True)


def fashion(options):
    data = fashion_mnist(FASHION_MNIST, standardised=False)
    for who in (who.replace("CatBoost", "scikit-learn") for who in options.who):
        error, _, seconds = in_fresh_process(run, who, 0, True, *data)
        print(f"raw Fashion-MNIST, {who}: {1 - error:.2%} in {seconds:.0f} s", flush=True)


def main():
    parts = (
        suite,
        large,
        intervals,
        exported,
        predicting,
        serving,
        forecasts,
        texts,
        smooth,
        small,
        fashion,
    )
    parts = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--who", nargs="+", default=["jaxnn", "CatBoost"])
    options = parser.parse_args()
    warnings.simplefilter("ignore")  # scikit-learn's MLP seldom converges
    describe_machine("scikit-learn", "catboost")
    for name in options.parts:
        parts[name](options)


if __name__ == "__main__":
    main()
