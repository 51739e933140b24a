"""`python -m jaxnn`: train on scikit-learn's 8x8 digits, to show that the installation works."""

import time

import jax
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import jaxnn


def main() -> None:
    x, y = load_digits(return_X_y=True)
    x_train, x_test, y_train, y_test = train_test_split(x, y, stratify=y, random_state=0)
    net = jaxnn.MLP((64, 128, 10), loss="cross_entropy")
    device = jax.devices()[0]
    print(f"Device: {device} ({device.device_kind})")

    start = time.perf_counter()
    result = jaxnn.fit(net, x_train, y_train)
    seconds = time.perf_counter() - start
    print(f"Time: {seconds:.1f} s for {result.epoch} epochs of {len(x_train)} rows, with compiling")

    accuracy = (jaxnn.predict(net, result.params, x_test).argmax(1) == y_test).mean()
    print(f"Held-out accuracy: {accuracy:.1%} on {len(x_test)} rows")


if __name__ == "__main__":
    main()
