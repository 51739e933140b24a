"""Lines of arithmetic that show as text in a terminal, and typeset in a notebook."""

import re
from dataclasses import dataclass
from typing import NamedTuple


class Quantity(NamedTuple):
    """A number and its symbol. `w2[3,1]` is entry 3, 1 of layer 2's weights."""

    symbol: str
    value: float


class Line(NamedTuple):
    """`symbol = formula = numbers = result`. A value that is simply given has no middle."""

    symbol: str
    formula: str
    numbers: str
    result: str

    @property
    def sides(self) -> list[str]:
        """What stands between the equals signs, with nothing said twice."""
        sides = [side for side in self[1:] if side and side != self.symbol]
        return [side for side in dict.fromkeys(sides) if side != f"({self.result})"]


class Section(NamedTuple):
    title: str
    function: str  # the name of the activation or the loss, which a user may have chosen
    lines: list[Line]


@dataclass(frozen=True, repr=False)
class Explanation:
    """A step written out by `explain`. Print it, or leave it as a notebook cell's last line.

    Attributes:
        sections: Each has a `title` and `lines`. Each line has a `symbol`, a `formula`, the
            formula with the `numbers` put in, and the `result`, all as text.
    """

    sections: list[Section]

    def __repr__(self) -> str:
        out = ["w2[3,1] is layer 2's weight from unit 3 to unit 1. Layers and units count from 1."]
        for title, function, lines in self.sections:
            out += ["", f"{title} ({function})" if function else title]
            for line in lines:
                text = " = ".join([line.symbol, *line.sides])
                indent = "\n  " + " " * len(line.symbol)
                out.append("  " + (text if len(text) < 90 else _break(text, indent)))
        return "\n".join(out)

    def _repr_markdown_(self) -> str:
        out = []
        for title, function, lines in self.sections:
            # As entities inside <code>, a name is neither HTML, Markdown nor mathematics.
            name = "".join(c if c.isalnum() else f"&#{ord(c)};" for c in function)
            out.append(f"**{title}**" + (f" (<code>{name}</code>)" if name else ""))
            out += [f"$$\n{to_latex(line)}\n$$" for line in lines]
        return "\n\n".join(out)


def _break(text: str, indent: str) -> str:
    first, second, *rest = text.split(" = ")
    return f"{first} = {second}" + "".join(f"{indent} = {side}" for side in rest)


_LATEX = [
    (r"(\w)(\d+)\[([\d,]+)\]", r"\1^{(\2)}_{\3}"),
    (r"\[([\d,]+)\]", r"_{\1}"),
    (r"(\d)e([+-])0*(\d+)", lambda m: rf"{m[1]}{{\times}}10^{{{m[2].strip('+')}{m[3]}}}"),
    (r"\b(exp|ln|max|min|tanh|sqrt|abs|sign|huber|softplus)\(", r"\\operatorname{\1}("),
    (r"(^|(?<=\())(−[\d.]+)", r"{\2}"),  # a sign, not a subtraction, so no space around it
    (r"^new ", r"\\text{new }"),
]
_LATEX_SIGNS = str.maketrans(
    {
        "·": r" \cdot ", "−": "-", "²": "^2", "′": "'", "∂": r"\partial ", "δ": r"\delta ",
        "μ": r"\mu ", "σ": r"\sigma ", "γ": r"\gamma ", "β": r"\beta ", "η": r"\eta ",
        "ℓ": r"\ell ", "ẑ": r"\hat z",
    }
)  # fmt: skip


def latex(text: str) -> str:
    """One side of an equation."""
    text = re.sub(r"(\w\d+\[[\d,]+\])²", r"(\1)²", text)  # or it would have two superscripts
    for pattern, replacement in _LATEX:
        text = re.sub(pattern, replacement, text)  # type: ignore[call-overload]
    return text.translate(_LATEX_SIGNS)


def to_latex(line: Line) -> str:
    joint = " = " if sum(map(len, line.sides)) < 60 else r" \\ &= "
    sides = joint.join(map(latex, line.sides))
    return rf"\begin{{aligned}} {latex(line.symbol)} &= {sides} \end{{aligned}}"


class Worksheet:
    """Collects lines. It prints the values that it is given, and computes none of them."""

    def __init__(self, digits: int) -> None:
        self.digits = digits
        self.sections: list[Section] = []

    def section(self, title: str, function: str = "") -> None:
        self.sections.append(Section(title, function, []))

    def write(self, result: Quantity, template: str = "", **parts: Quantity) -> None:
        """Add `result = template`, with each `{name}` as a symbol and then as a number."""
        formula = template.format(**{name: part.symbol for name, part in parts.items()})
        numbers = template.format(**{name: self._operand(part) for name, part in parts.items()})
        line = Line(result.symbol, formula, numbers, self._number(result.value))
        self.sections[-1].lines.append(line)

    def write_sum(
        self, result: Quantity, terms: list[tuple[Quantity, ...]], term: str = "", outer: str = "{}"
    ) -> None:
        """Add a sum of products, or of `term` filled with each tuple, set inside `outer`."""
        parts: dict[str, Quantity] = {}
        pieces = []
        for t, factors in enumerate(terms):
            names = [f"p{t}_{f}" for f in range(len(factors))]
            parts |= dict(zip(names, factors, strict=True))
            slots = [f"{{{name}}}" for name in names]
            pieces.append(term.format(*slots) if term else "·".join(slots))
        self.write(result, outer.replace("{}", " + ".join(pieces)), **parts)

    def _number(self, value: float) -> str:
        text = f"{value + 0.0:.{self.digits}g}"  # adding zero turns -0 into 0
        return "−" + text[1:] if text[0] == "-" else text

    def _operand(self, part: Quantity) -> str:
        text = self._number(part.value)
        return f"({text})" if part.value < 0 or "e" in text else text
