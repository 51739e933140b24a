"""The explorer, which trains in the page."""

import re

from selenium.webdriver import Keys

EXPLORER = "learn/explorer/"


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
    finish(browser)
    assert "too low" in browser.text(".advice")
    assert browser.all(".losses .overshoot") == []
    browser.press("5")
    finish(browser)
    assert "too high" in browser.text(".advice")
    assert browser.all(".losses .overshoot")
    assert browser.all(".losses .previous", "e.points.length") == [201]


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
