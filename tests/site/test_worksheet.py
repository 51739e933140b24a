"""The worksheet and the step-through, used as a student uses them, on a phone."""

import numpy as np
import pytest
from selenium.webdriver import Keys
from test_worked_examples import EXACT_END, MAZUR, MAZUR_AFTER, START

SHEET = "learn/worksheet/"


def text(rows):
    return "\n".join(" ".join(map(str, row)) for row in np.atleast_2d(rows))


def problem(sizes, loss, x, y, output, weights, biases, rate, updates):
    """The fields, in the order in which Tab reaches them."""
    fields = {"sizes": sizes, "loss": loss, "x": text(x), "y": text(y)}
    for n, (f, w, b) in enumerate(zip(("sigmoid", output), weights, biases, strict=True), 1):
        fields |= {f"f{n}": f, f"w{n}": text(w), f"b{n}": text(b)}
    return fields | {"rate": str(rate), "updates": str(updates)}


def named(letter, values):
    values = np.array(values)
    return {
        f"{letter}[{','.join(str(i + 1) for i in at)}]": values[at]
        for at in np.ndindex(values.shape)
    }


HAND_WEIGHTS = [[[0.8, 0.4, 0.3], [0.2, 0.9, 0.5]], [[0.3], [0.5], [0.9]]]
EXAMPLES = {
    "2-3-1 by hand": (
        problem("2 3 1", "mse", [1, 1], [0], "linear", HAND_WEIGHTS, [[], []], 0.1, 1),
        named("∂L/∂w1", [[0.1454785288, 0.2075475767, 0.4748328462]] * 2)
        | named("∂L/∂w2", [[1.8031005672], [1.9382024164], [1.701769755]])
        | {"a2[1]": 1.2332120981, "L": 1.520812079},
        {},
    ),
    "A hundred steps": (
        problem("2 3 1", "mse", [1, 1], [0], "linear", *START, 0.01, 100),
        {"L": 0.3345501086},
        named("w1", EXACT_END[0])
        | named("b1", EXACT_END[1])
        | named("w2", np.transpose([EXACT_END[2]]))
        | named("b2", EXACT_END[3])
        | {"a2[1]": -0.0174361581},
    ),
    "Mazur’s 2-2-2": (
        problem("2 2 2", "half_sse", *MAZUR[3:], "sigmoid", *MAZUR[1:3], 0.5, 1),
        named("a2", [0.7513650696, 0.7729284653]) | {"L": 0.2983711088},
        named("w1", np.reshape(MAZUR_AFTER[0], (2, 2)))
        | named("b1", MAZUR_AFTER[1])
        | named("w2", np.reshape(MAZUR_AFTER[2], (2, 2)))
        | named("b2", MAZUR_AFTER[3]),
    ),
}


def results(browser):
    shown = browser.all(".sum:has(b)", "[e.dataset.symbol, e.querySelector('b').textContent]")
    return {symbol: float(value[2:].replace("−", "-")) for symbol, value in shown}


def walk(browser, advance):
    """What the steps before the last show, and what the last shows. None may be clipped."""
    seen, count = {}, int(browser.find("[type=range]").get_attribute("max"))
    for step in range(1, count + 1):
        assert browser.text(".stepper .title").startswith(f"Step {step} of {count}. ")
        assert browser.clipped() == []
        if step < count:
            seen |= results(browser)
            advance()
    return seen, results(browser)


def check(shown, expected):
    for found, wanted in zip(shown, expected, strict=True):
        assert {s: found[s] for s in wanted} == {s: float(f"{v:.7g}") for s, v in wanted.items()}


@pytest.mark.parametrize("name", EXAMPLES, ids=["hand", "hundred", "mazur"])
def test_a_worked_example_typed_in_by_mouse(name, browser):
    fields, *expected = EXAMPLES[name]
    browser.open(SHEET, 390, sizes="1 1")
    browser.fill(**fields)
    assert browser.all("[aria-pressed=true]") == [name]  # so the preset holds the same numbers
    check(walk(browser, lambda: browser.press("Next")), expected)


@pytest.mark.parametrize("name", EXAMPLES, ids=["hand", "hundred", "mazur"])
def test_a_worked_example_typed_in_by_keyboard(name, browser):
    fields, *expected = EXAMPLES[name]
    browser.open(SHEET, 360, sizes="", updates="", digits="7")
    browser.keys(Keys.TAB, Keys.ENTER)  # "Skip to content"
    browser.keys(
        Keys.TAB * (1 + len(browser.all("[aria-pressed]")))
    )  # the title's link, the presets
    browser.keys(*(Keys.TAB + value for value in fields.values()))
    assert browser.fields() == fields | {"digits": "7"}
    browser.keys(Keys.TAB * 4)
    assert browser.run("return document.activeElement.textContent") == "Next"
    check(walk(browser, lambda: browser.keys(Keys.ENTER)), expected)


def test_long_sums_wrap(browser):
    w = text(np.full((10, 10), -1.23456789e-7))
    fields = {"f1": "softmax", "w1": w, "b1": w.split("\n")[0], "x": w, "y": text(np.eye(10))}
    for step in (10, 11, 111, 112, 113, 231):  # one of each kind
        browser.open(SHEET, sizes="10 10", loss="mse", rate="1/3", step=step, **fields)
        assert results(browser)
        assert browser.clipped() == []


def test_the_picture_has_the_weights_and_the_same_digits_as_the_sums(browser):
    browser.open(SHEET, step=7)
    assert browser.all(".picture .weight") == [
        str(w) for layer in HAND_WEIGHTS for w in np.ravel(layer)
    ]
    assert browser.all(".picture .delta") == ["δ 0.1454785", "δ 2.466424"]
    assert results(browser)["δ1[1]"] == 0.1454785


def test_a_hidden_answer_is_marked(browser):
    browser.open(SHEET, step=7)
    browser.click(browser.find(".tick input"))
    assert "0.14547" not in browser.text("#sheet")
    line = ".sum[data-symbol='δ1[1]']"
    for answer, verdict in [
        ("", "Type a number"),
        ("abc", "not a number"),
        ("0.9", "Not right"),
        ("-0.1455", "the sign"),
        ("0.0727", "half"),
        ("0.146", "Close"),
        ("0.15", "three significant digits"),
        ("0.1455", "Right, to 4 digits"),
    ]:
        browser.find(f"{line} input").clear()
        browser.find(f"{line} input").send_keys(answer, Keys.ENTER)
        assert verdict in browser.text(f"{line} output")
        assert browser.clipped() == []
    assert results(browser) == {"δ1[1]": 0.1454785}
    assert "δ 0.1454785" in browser.all(".picture .delta")
    browser.press("Show")
    assert results(browser)["∂L/∂a1[1]"] == 0.7399273


def state(browser):
    return (
        browser.fields(),
        browser.all(".stepper input", "[e.value, e.checked]"),
        browser.text(".stepper"),
    )


def test_the_address_holds_the_problem_and_back_restores_it(browser):
    browser.open(SHEET)
    browser.press("Softmax, two rows")
    browser.fill(rate="0.25", f1="tanh")
    browser.press("Next")
    browser.click(browser.find(".tick input"))
    before = state(browser)
    assert "Step 2 of" in before[2]
    browser.leave_and_come_back("derivations")
    assert state(browser) == before
    shared = browser.driver.current_url.removeprefix(browser.address)
    browser.open("")
    browser.open(shared)
    assert state(browser) == before
    browser.press("Show it in Python")
    assert 'activation=["tanh"]' in browser.find("#sheet pre").text


@pytest.mark.parametrize(
    ("change", "field", "message"),
    [
        ({"sizes": "2 x 1"}, "sizes", "whole numbers"),
        ({"sizes": "2 1000000 1"}, "sizes", "from 1 to 10 units"),
        ({"w1": "1 2\n3 4\n5 6"}, "w1", "the other way round"),
        ({"w1": "0,8 0,4 0,3"}, "w1", "with a point"),
        ({"b1": "1 2 3"}, "b2", "in every layer, or in none"),
        ({"x": "1 1e999"}, "x", "not a number"),
        ({"y": "0\n1"}, "y", "1 line, as for the inputs"),
        ({"loss": "cross_entropy"}, "f2", "needs the output softmax"),
        ({"rate": "-1"}, "rate", "negative"),
        ({"updates": "1e9"}, "updates", "from 1 to 10,000"),
    ],
)
def test_a_bad_field_gets_a_message_and_no_stale_answer(change, field, message, browser):
    browser.open(SHEET)
    before = browser.fields()
    browser.fill(**change)
    assert message in browser.text(f"#field-{field}-problem")
    assert not browser.find(".stepper").is_displayed()
    browser.fill(**{name: before[name] for name in change})
    assert browser.fields() == before
    assert results(browser)["a1[1]"] == 0.7310586


def test_text_from_the_address_stays_text(browser):
    markup = "<b>bold</b>"
    names = ("loss", "x", "y", "f1", "w1", "b1", "rate", "updates", "digits", "step", "quiz")
    browser.open(SHEET, sizes="1 1", **dict.fromkeys(names, markup))
    assert markup in browser.text("#field-w1-problem")
    assert browser.fields()["x"] == markup
    assert browser.all("#sheet b") == []


def test_the_step_through(browser):
    browser.open("learn/delta-rule/")
    browser.run("document.querySelector('#step-through').scrollIntoView()")
    seen, _ = walk(browser, lambda: browser.keys(Keys.RIGHT))  # nothing has the focus
    for node in range(4, 10):  # the page's own check prints these, from plain loops
        printed = browser.text("article").split(f"delta {node} = ")[1].split()[0]
        assert seen[f"δ[{node}]"] == pytest.approx(float(printed), abs=6e-5)
    browser.keys(*[Keys.LEFT] * 10)
    before = state(browser)
    assert "the delta of node 4" in before[2]
    assert browser.all(".picture text.lit") == ["1.8", "1.3"]
    browser.leave_and_come_back("worksheet")
    assert state(browser) == before
