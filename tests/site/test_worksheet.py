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
    for typed, verdict in [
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
        browser.find(f"{line} input").send_keys(typed, Keys.ENTER)
        assert verdict in browser.text(f"{line} output")
        assert browser.clipped() == []
    assert results(browser) == {"δ1[1]": 0.1454785}
    assert "δ 0.1454785" in browser.all(".picture .delta")
    browser.press("Show")
    assert results(browser)["∂L/∂a1[1]"] == 0.7399273


def answer(browser, text):
    """Type into whatever has the focus."""
    browser.keys(text, Keys.ENTER)


def marks(browser):
    return browser.all(".sum > output")


def test_enter_moves_on_and_the_marks_stay(browser):
    browser.open(SHEET, quiz=1)
    browser.press("Mazur’s 2-2-2")
    browser.click(browser.find(".sum input"))
    answer(browser, "0.3775")
    answer(browser, "0.593")
    browser.keys("0.5", ",", "n")  # on Next, where the theme's shortcuts would turn the page
    assert marks(browser) == ["Right.", "Right, to 3 digits."]
    browser.keys(Keys.ENTER)
    answer(browser, "0.393")  # for 0.3925
    assert marks(browser) == ["Right, to 3 digits."]
    browser.driver.refresh()
    browser.press("Back")
    assert marks(browser) == ["Right.", "Right, to 3 digits."]
    browser.fill(x="0.05 0.2")
    assert marks(browser) == []


def test_a_sum_that_cancels_is_zero_at_a_kink(browser):
    fields = {"sizes": "3 1 1", "x": "1 1 1", "w1": "0.1 0.2 -0.3", "w2": "1", "rate": "0.1"}
    browser.open(SHEET, loss="mse", y="1", f1="relu", f2="linear", **fields)
    seen, _ = walk(browser, lambda: browser.press("Next"))
    assert (seen["z1[1]"], seen["f′(z1[1])"], seen["δ1[1]"]) == (0, 0, 0)
    browser.fill(loss="mae", y="0.3", w1="0.1 0.2 0")  # the loss's own kink
    browser.press("Back")
    assert results(browser)["∂L/∂w1[1,1]"] == 0


def test_an_example_loses_nothing_that_was_typed(browser):
    browser.open(SHEET)
    browser.fill(x="3 4")
    typed = browser.fields()
    browser.press("Mazur’s 2-2-2")
    browser.driver.back()
    browser.wait(lambda: browser.fields() == typed, seconds=5)
    browser.press("Mazur’s 2-2-2")
    browser.press("Softmax, two rows")
    browser.press("Your own")
    assert browser.fields() == typed


@pytest.mark.parametrize("page", [SHEET, "learn/delta-rule/"], ids=["worksheet", "step-through"])
def test_back_from_a_heading_shows_what_the_address_says(page, browser):
    browser.open(page)
    browser.press("Next")
    before, address = state(browser), browser.driver.current_url
    browser.run("document.querySelector('h2 .headerlink').click()")
    browser.press("Next")
    assert "#" not in browser.driver.current_url  # a copied link would open at that heading
    browser.driver.back()
    browser.wait(lambda: (state(browser), browser.driver.current_url) == (before, address), 5)


@pytest.mark.parametrize(
    ("page", "query"),
    [
        (SHEET, EXAMPLES["Mazur’s 2-2-2"][0]),
        (SHEET, problem("1 9 1", "mse", 1, 1, "relu", [[1] * 9] * 2, [[], []], 1, 1)),
        ("learn/delta-rule/", {}),
    ],
    ids=["small", "tall", "step-through"],
)
def test_a_shared_problem_opens_at_its_question(page, query, browser):
    browser.open(page, step=2, quiz=1, **query)
    for part in (".stepper .title", ".sum input"):
        box = browser.all(part, "e.getBoundingClientRect().toJSON()")[0]
        assert 48 < box["top"] < box["bottom"] <= 740  # below the header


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
        ({"x": "0,05; 0,10"}, "x", "“0,05” can be read two ways"),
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
