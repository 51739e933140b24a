"""The explorer, which trains in the page."""

import re

from selenium.webdriver import Keys

EXPLORER = "learn/explorer/"
# Notes the status line each time that the advice changes.
_NOTE_ADVICE = """window.advised = [];
new MutationObserver(() => advised.push(document.querySelector(".status").textContent))
    .observe(document.querySelector(".advice"), { childList: true });"""


def finish(browser):
    """Wait for the run to end, and return its status and its picture."""
    browser.wait(lambda: browser.text(".status").startswith("Epoch 200"), seconds=120)
    return browser.text(".status"), browser.all("canvas", "e.toDataURL()")


def test_it_learns_and_back_restores_the_run(browser):
    browser.open(EXPLORER)
    browser.fill(data="circles", activation="tanh", initialiser="glorot", depth="2", width="7")
    browser.fill(batch="25", rate="0.3")
    browser.keys(Keys.TAB)
    fields, end = browser.fields(), finish(browser)
    assert end[0].endswith("100% right")
    assert len(browser.all(".deltas rect")) == 3
    assert browser.clipped() == []
    browser.leave_and_come_back("the delta rule")
    assert (browser.fields(), finish(browser)) == (fields, end)
    browser.driver.refresh()
    assert (browser.fields(), finish(browser)) == (fields, end)


def test_too_high_a_rate_looks_unlike_too_low_a_one(browser):
    browser.open(EXPLORER)
    browser.press("0.0001")
    browser.run(_NOTE_ADVICE)
    finish(browser)
    assert [when.split(":")[0] for when in browser.run("return advised")] == ["Epoch 200"]
    assert "too low" in browser.text(".advice")
    assert browser.all(".losses .overshoot") == []
    browser.press("5")
    finish(browser)
    assert "too high" in browser.text(".advice")
    assert browser.all(".losses .overshoot")
    assert browser.all(".losses .previous", "e.points.length") == [201]


def epoch(browser):
    return int(re.match(r"Epoch (\d+)|", browser.text(".status"))[1] or -1)


def test_train_after_typing_trains_and_pause_pauses(browser):
    browser.open(EXPLORER)
    browser.press("Start again")
    browser.fill(rate="0.2")
    browser.press("Train")
    browser.wait(lambda: epoch(browser) > 3, seconds=10)
    browser.fill(rate="0.3")
    browser.press("Pause")
    assert browser.all("[aria-pressed=true]") == ["Pause"]


def test_a_new_run_clears_the_old_picture_at_once(browser):
    browser.open(EXPLORER)
    browser.wait(lambda: epoch(browser) > 0)
    # In one script, so that the new run cannot have drawn anything yet.
    ink, bars = browser.run("""
        document.querySelector("[name=width]").value = 64;
        document.querySelector(".widget form").dispatchEvent(new Event("change"));
        const pen = document.querySelector("canvas").getContext("2d");
        const { data } = pen.getImageData(0, 0, 600, 600);
        return [data.some(Boolean), document.querySelectorAll(".deltas rect").length];""")
    assert (ink, bars) == (False, 0)


def test_back_from_a_suggestion_restores_the_settings(browser):
    browser.open(EXPLORER, depth=1)
    fields = browser.fields()
    browser.press("5")
    browser.driver.back()
    browser.wait(lambda: browser.fields() == fields, seconds=5)


def test_the_deltas_are_blamed_only_if_they_were_small_from_the_start(browser):
    def run(losses, first, last):
        frames = [{"loss": 0.7, "right": 0.5, "deltas": [size, 1]} for size in (first, last)]
        return [{"losses": losses, "overshoots": [0], "first": frames[0], "frame": frames[1]}]

    browser.open(EXPLORER, depth="")  # which starts no run
    flat, jumping = [0.7] * 40, [0.7, 1.1] * 20
    runs = [run(flat, 0, 0), run(jumping, 0.2, 0), run(flat, 0.2, 0)]
    vanishing, overshooting, dying = browser.call("advice", "advise", runs)
    assert "deltas" in vanishing
    assert "too high" in overshooting
    assert "lower rate" in dying


def test_deltas_shrink_through_sigmoids(browser):
    browser.open(EXPLORER, depth=8, activation="sigmoid", initialiser="glorot")
    browser.press("Start again")
    browser.wait(lambda: browser.text(".status").startswith("Epoch 0"))
    heights = browser.all(".deltas rect", "e.height.baseVal.value")
    assert len(heights) == 9
    assert heights == sorted(set(heights))
    browser.press("One epoch")
    browser.wait(lambda: browser.text(".status").startswith("Epoch 1:"))


def test_a_blow_up_and_a_bad_field_are_named(browser):
    browser.open(EXPLORER, activation="linear", rate="1e6")
    browser.wait(lambda: "blew up" in browser.text(".advice"))
    assert not re.search("NaN|Infinity", browser.all("#explorer", "e.innerHTML")[0])
    browser.open(EXPLORER, depth="<b>9</b>")
    assert "“<b>9</b>” is not a number" in browser.text("#field-depth-problem")
    assert not browser.find("canvas").is_displayed()
