"""The formulas of a descent step, written onto a worksheet with values computed elsewhere."""

from collections.abc import Callable
from typing import Any

import numpy as np
from jax import Array

from jaxnn import activations, losses
from jaxnn.diagnostics.cancellation import flush
from jaxnn.diagnostics.worksheet import Quantity, Worksheet
from jaxnn.layers import Activate, Dense, Dropout, Normalise, Part, Residual
from jaxnn.network import MLP
from jaxnn.normalisation import EPSILON

# f(z), and f'(z) from z or from h = f(z). The others are shown by name.
_ACTIVATIONS = {
    activations.linear: ("{z}", ""),
    activations.sigmoid: ("1/(1 + exp(−{z}))", "{h}·(1 − {h})"),
    activations.tanh: ("tanh({z})", "1 − {h}²"),
    activations.relu: ("max(0, {z})", "f′({z})"),
    activations.exp: ("exp({z})", "{h}"),
}
# One output's term of a row's loss; whether those are averaged; and the term's derivative, by z
# for a loss that starts from logits. {0} is the output, {1} the target and {2} the constant.
_LOSSES: dict[Callable[..., Array], tuple[str, bool, str]] = {
    losses.mse.function: ("({0} − {1})²", True, "2·({0} − {1})"),
    losses.half_sse.function: ("({0} − {1})²/2", False, "({0} − {1})"),
    losses.mae.function: ("abs({0} − {1})", True, "sign({0} − {1})"),
    losses.huber().function: ("huber({0} − {1}, {2})", True, "max(−{2}, min({2}, {0} − {1}))"),
    losses.quantile().function: (
        "max({2}·({1} − {0}), (1 − {2})·({0} − {1}))",
        True,
        "max(−{2}, min(1 − {2}, sign({0} − {1})))",
    ),
    losses.binary_cross_entropy.function: (
        "(−{1}·ln({0}) − (1 − {1})·ln(1 − {0}))",
        True,
        "({0} − {1})",
    ),
    losses.cross_entropy.function: ("(−{1}·ln({0}))", False, "({0} − {1})"),
    losses.poisson.function: ("({0} − {1}·ln({0}))", True, "({0} − {1})"),
    losses.get("poisson", "softplus").function: (
        "({0} − {1}·ln({0}))",
        True,
        "(1 − {1}/{0})·(1 − exp(−{0}))",
    ),
}
_OUTPUT_SYMBOLS = {Dense: "z", Normalise: "u", Activate: "h", Dropout: "d", Residual: "a"}


class Writer:
    """Words each part of the step. Layers count from 1, and `r`, `i` and `j` from 0."""

    def __init__(self, net: MLP, values: dict[str, Any], sheet: Worksheet, rows: int) -> None:
        self.net, self.values, self.sheet, self.rows = net, values, sheet, range(rows)
        self.last = len(net.plan)

    def entry(self, name: str, *index: int) -> Quantity:
        place = f"[{','.join(str(i + 1) for i in index)}]" if index else ""
        return Quantity(name + place, float(self.values[name][index]))

    def cell(self, name: str, r: int, *index: int) -> Quantity:
        """An entry of an array that has rows. A lone row goes unnumbered."""
        name = "x" if name == "a0" else name
        place = [r, *index] if len(self.rows) > 1 else index
        symbol = name + (f"[{','.join(str(i + 1) for i in place)}]" if place else "")
        return Quantity(symbol, float(self.values[name][r, *index]))

    def cells(self, n: int) -> list[tuple[int, int]]:
        return [(r, j) for r in self.rows for j in range(self.net.sizes[n])]

    def stages(self, n: int) -> list[tuple[Part, str, str]]:
        """Each part of layer `n` that acts, with the names of its input and its output."""
        is_training = f"m{n}" in self.values
        parts = [p for p in self.net.plan[n - 1].parts if is_training or type(p) is not Dropout]
        between = [f"{_OUTPUT_SYMBOLS[type(part)]}{n}" for part in parts[:-1]]
        return list(zip(parts, [f"a{n - 1}", *between], [*between, f"a{n}"], strict=True))

    def forward(self, n: int) -> None:
        self.sheet.section(f"Forward through layer {n}", self.net.plan[n - 1].activation.name)
        for stage in self.stages(n):
            for r, j in self.cells(n):
                self._forward_cell(n, r, j, *stage)

    def _forward_cell(self, n: int, r: int, j: int, part: Part, before: str, after: str) -> None:
        plan, cell, sheet = self.net.plan[n - 1], self.cell, self.sheet
        result = cell(after, r, j)
        match part:
            case Dense():
                terms = [
                    (cell(before, r, i), self.entry(f"w{n}", i, j)) for i in range(plan.inputs)
                ]
                bias = [(self.entry(f"b{n}", j),)] if plan.bias else []
                sheet.write_sum(result, [*terms, *bias])
            case Normalise():
                self._normalise(n, r, j)
            case Activate(activations.softmax):
                row = {f"z{k}": cell(before, r, k) for k in range(plan.outputs)}
                total = " + ".join(f"exp({{{name}}})" for name in row)
                sheet.write(result, f"exp({{z{j}}})/({total})", **row)
            case Activate(f):
                sheet.write(result, _ACTIVATIONS.get(f, ("f({z})",))[0], z=cell(before, r, j))
            case Dropout():
                sheet.write_sum(result, [(cell(before, r, j), cell(f"m{n}", r, j))])
            case Residual():
                sheet.write_sum(result, [(cell(before, r, j),), (cell(f"a{n - 1}", r, j),)])

    def _group(self, n: int, r: int, j: int) -> list[tuple[int, int, Quantity]]:
        """The cells whose statistics normalise cell (r, j), each with its share in them."""
        if self.net.norm == "layer":
            width = self.net.sizes[n]
            return [(r, k, Quantity(f"(1/{width})", 1 / width)) for k in range(width)]
        return [(q, j, self.cell("s", q)) for q in self.rows if f"batch{n}" in self.values]

    def _moments(self, n: int, r: int, j: int) -> tuple[Quantity, Quantity]:
        index = r if self.net.norm == "layer" else j
        return self.entry(f"μ{n}", index), self.entry(f"σ{n}", index)

    def _normalise(self, n: int, r: int, j: int) -> None:
        cell, sheet, (mean, spread) = self.cell, self.sheet, self._moments(n, r, j)
        if (j if self.net.norm == "layer" else r) == 0:
            terms = [(share, cell(f"z{n}", q, k), mean) for q, k, share in self._group(n, r, j)]
            # With no terms these are the running statistics, which are simply given.
            sheet.write_sum(mean, [term[:2] for term in terms])
            root = f"sqrt({{}} + {EPSILON:f})" if terms else ""
            sheet.write_sum(spread, list(terms), "{0}·({1} − {2})²", root)
        z_hat = cell(f"ẑ{n}", r, j)
        sheet.write(z_hat, "({z} − {m})/{s}", z=cell(f"z{n}", r, j), m=mean, s=spread)
        shift = [(self.entry(f"β{n}", j),)] if self.net.bias else []
        sheet.write_sum(cell(f"u{n}", r, j), [(self.entry(f"γ{n}", j), z_hat), *shift])

    def _loss_parts(self, r: int, j: int) -> tuple[Quantity, ...]:
        constants = (Quantity(f"{c:g}", c) for c in self.net.objective.args)
        return self.cell(f"a{self.last}", r, j), self.cell("y", r, j), *constants

    def loss(self) -> None:
        sheet, outputs = self.sheet, self.net.sizes[-1]
        sheet.section("The loss", self.net.objective.name)
        term, is_mean, _ = _LOSSES.get(self.net.objective.function, ("", False, ""))
        outer = f"({{}})/{outputs}" if is_mean and outputs > 1 else "{}"
        alone = self.values["s"].tolist() == [1]
        for r in self.rows:
            terms = [self._loss_parts(r, j) for j in range(outputs) if term]
            sheet.write_sum(self.entry("L") if alone else self.cell("ℓ", r), terms, term, outer)
        if not alone:
            for r in self.rows:  # each row's share in the mean
                sheet.write(self.cell("s", r))
            sheet.write_sum(
                self.entry("L"), [(self.cell("s", r), self.cell("ℓ", r)) for r in self.rows]
            )

    def output_deltas(self) -> None:
        n, cell, sheet, objective = self.last, self.cell, self.sheet, self.net.objective
        activation, outputs = self.net.plan[-1].activation, self.net.sizes[-1]
        sheet.section(f"Deltas of layer {n}, the output")
        _, is_mean, slope = _LOSSES.get(objective.function, ("", False, ""))
        slope += f"/{outputs}" if is_mean and outputs > 1 else ""
        if slope and self.values["s"].tolist() != [1]:
            slope = f"{{{2 + len(objective.args)}}}·{slope}"
        for r, j in self.cells(n):
            result = cell(f"δ{n}" if objective.from_logits else f"∂L/∂a{n}", r, j)
            sheet.write_sum(
                result, [(*self._loss_parts(r, j), cell("s", r))] if slope else [], slope
            )
        for r, j in [] if objective.from_logits else self.cells(n):
            if activation is activations.softmax:
                pairs = [(cell(f"∂L/∂a{n}", r, k), cell(f"a{n}", r, k)) for k in range(outputs)]
                parts = {
                    f"{name}{k}": q
                    for k, pair in enumerate(pairs)
                    for name, q in zip("ga", pair, strict=True)
                }
                mean = " + ".join(f"{{g{k}}}·{{a{k}}}" for k in range(outputs))
                sheet.write(cell(f"δ{n}", r, j), f"{{a{j}}}·({{g{j}}} − ({mean}))", **parts)
            else:
                self._through_activation(n, r, j, f"z{n}", f"a{n}", f"∂L/∂a{n}")

    def hidden_deltas(self, n: int) -> None:
        cell, sheet, next_plan = self.cell, self.sheet, self.net.plan[n]
        sheet.section(f"Deltas of layer {n}")
        carried = f"∂L/∂a{n}"
        for r, j in self.cells(n):
            terms = [
                (cell(f"δ{n + 1}", r, k), self.entry(f"w{n + 1}", j, k))
                for k in range(next_plan.outputs)
            ]
            skip = [(cell(f"∂L/∂a{n + 1}", r, j),)] if next_plan.residual else []
            sheet.write_sum(cell(carried, r, j), [*terms, *skip])
        for part, before, after in reversed(self.stages(n)[1:]):
            if type(part) is Residual:  # it hands the derivative on as it is
                continue
            for r, j in self.cells(n):
                match part:
                    case Dropout():
                        term = cell(carried, r, j), cell(f"m{n}", r, j)
                        sheet.write_sum(cell(_slope_by(before), r, j), [term])
                    case Activate():
                        self._through_activation(n, r, j, before, after, carried)
                    case Normalise():
                        term = cell(carried, r, j), self.entry(f"γ{n}", j)
                        sheet.write_sum(cell(f"∂L/∂ẑ{n}", r, j), [term])
            for r, j in self.cells(n) if type(part) is Normalise else []:
                self._through_norm(n, r, j)
            carried = _slope_by(before)

    def _through_activation(
        self, n: int, r: int, j: int, before: str, after: str, carried: str
    ) -> None:
        z, h = self.cell(before, r, j), self.cell(after, r, j)
        slope = Quantity(f"f′({z.symbol})", self.cell(f"f′{n}", r, j).value)
        template = _ACTIVATIONS.get(self.net.plan[n - 1].activation, ("", "f′({z})"))[1]
        self.sheet.write(slope, template, z=z, h=h)
        self.sheet.write_sum(
            self.cell(_slope_by(before), r, j), [(self.cell(carried, r, j), slope)]
        )

    def _through_norm(self, n: int, r: int, j: int) -> None:
        cell, group = self.cell, self._group(n, r, j)
        parts = {"g": cell(f"∂L/∂ẑ{n}", r, j), "z": cell(f"ẑ{n}", r, j)}
        parts["spread"], template = self._moments(n, r, j)[1], "{g}"
        for t, (q, k, share) in enumerate(group):
            parts |= {f"g{t}": cell(f"∂L/∂ẑ{n}", q, k), f"z{t}": cell(f"ẑ{n}", q, k)}
            if (q, k) == (r, j):
                parts["share"] = share
        if group:
            paths = " + ".join(f"{{g{t}}}·(1 + {{z}}·{{z{t}}})" for t in range(len(group)))
            template = f"({{g}} − {{share}}·({paths}))"
        self.sheet.write(cell(f"δ{n}", r, j), template + "/{spread}", **parts)

    def gradients(self, n: int) -> None:
        self.sheet.section(f"Gradients of layer {n}")
        # Each kind of gradient is a sum over rows of the product of these arrays.
        factors = {
            "w": [f"a{n - 1}", f"δ{n}"],
            "b": [f"δ{n}"],
            "γ": [f"ẑ{n}", f"∂L/∂u{n}"],
            "β": [f"∂L/∂u{n}"],
        }
        for name, index in self._parameters(n):
            arrays = factors[name[0]]
            units = index if len(index) == 2 else index * len(arrays)
            terms = [
                tuple(self.cell(array, r, unit) for array, unit in zip(arrays, units, strict=True))
                for r in self.rows
            ]
            self.sheet.write_sum(self.entry(f"∂L/∂{name}", *index), terms)

    def update(self, rate: Quantity) -> None:
        self.sheet.section("The update")
        for n in range(1, self.last + 1):
            for name, index in self._parameters(n):
                old, grad = self.entry(name, *index), self.entry(f"∂L/∂{name}", *index)
                value = flush(old.value - rate.value * grad.value, abs(old.value))
                new = Quantity(f"new {old.symbol}", value)
                self.sheet.write(new, "{old} − {rate}·{grad}", old=old, rate=rate, grad=grad)

    def _parameters(self, n: int) -> list[tuple[str, tuple[int, ...]]]:
        names = [f"{kind}{n}" for kind in "wbγβ" if f"{kind}{n}" in self.values]
        return [(name, index) for name in names for index in np.ndindex(self.values[name].shape)]


def _slope_by(name: str) -> str:
    return name.replace("z", "δ") if name.startswith("z") else f"∂L/∂{name}"
