"""A browser on the built site, and what the tests ask of one."""

import os
import shutil
from pathlib import Path
from urllib.parse import urlencode

from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.support.select import Select
from selenium.webdriver.support.wait import WebDriverWait

ROOT = Path(__file__).parents[2]
PAGES = sorted((ROOT / "docs").rglob("*.md"))

# Runs in each page before its own scripts.
_WATCH = """() => {
    window.faults = [];
    addEventListener("error", (e) => faults.push(e.message ?? e.target.outerHTML), true);
    addEventListener("unhandledrejection", (e) => faults.push(String(e.reason)));
}"""

# Whatever should be read whole, but reaches past the screen or past a box that would cut it.
_CLIPPED = """
const whole = "math, .sum :is(b, span), .result code, th, td, .figure svg, .widget [name]";
const found = [...document.querySelector("article").querySelectorAll(whole)].filter((part) => {
    const box = part.getBoundingClientRect();
    if (!box.width) return false;
    for (let outer = part.parentNode; outer !== document; outer = outer.parentNode) {
        const style = getComputedStyle(outer), edge = outer.getBoundingClientRect();
        const cuts = style.overflowX !== "visible" || outer.matches("article, .sums, td");
        if (cuts && (box.left < edge.left - 1 || box.right > edge.right + 1)) return true;
    }
    return part.matches("math, code") && part.scrollWidth > box.width + 4;
}).map((part) => part.textContent);
const root = document.documentElement;
return root.scrollWidth > root.clientWidth ? [...found, "the page scrolls sideways"] : found;
"""


def url_of(page):
    name = page.relative_to(ROOT / "docs").with_suffix("").as_posix()
    return "" if name == "index" else f"{name}/"


def _program(*names):
    for name in names:
        if path := shutil.which(name):
            return path
    raise FileNotFoundError(f"The browser tests need {names[0]} on the PATH. See .ci/run.")


def start(name, downloads):
    if name == "firefox":
        options = webdriver.FirefoxOptions()
        options.binary_location = _program("firefox-esr", "firefox")
        options.add_argument("--headless")
        options.set_preference("browser.download.folderList", 2)
        options.set_preference("browser.download.dir", str(downloads))
        kind, service = webdriver.Firefox, webdriver.FirefoxService(_program("geckodriver"))
    else:
        options = webdriver.ChromeOptions()
        options.binary_location = _program("chromium")
        for flag in ["headless", "disable-gpu", "disable-quic", "disable-component-update"]:
            options.add_argument(f"--{flag}")
        if hasattr(os, "geteuid") and os.geteuid() == 0:
            options.add_argument("--no-sandbox")  # it will not start as root otherwise
        options.add_experimental_option("prefs", {"download.default_directory": str(downloads)})
        kind, service = webdriver.Chrome, webdriver.ChromeService(_program("chromedriver"))
    options.enable_bidi = True  # which can make the screen narrower than any window
    driver = kind(options=options, service=service)
    driver.script.add_preload_script(_WATCH)
    return driver


class Browser:
    def __init__(self, driver, address, downloads):
        self.driver, self.address, self.downloads = driver, address, downloads
        self.run = driver.execute_script

    def open(self, url, width=360, **query):
        self.resize(width)
        self.driver.get(self.address + url + (f"?{urlencode(query)}" if query else ""))
        self.settle()

    def resize(self, width):
        size, tab = {"width": width, "height": 740}, self.driver.current_window_handle
        self.driver.browsing_context.set_viewport(context=tab, viewport=size)
        self.wait(lambda: self.run("return innerWidth") == width)
        self.settle()

    def settle(self):
        frame = "new Promise(requestAnimationFrame)"
        self.run(f"return document.fonts.ready.then(() => {frame}).then(() => {frame})")

    def wait(self, condition, seconds=60):
        return WebDriverWait(self.driver, seconds, 0.05).until(lambda _: condition())

    def find(self, selector):
        return self.driver.find_element(By.CSS_SELECTOR, selector)

    def all(self, selector, expression="e.textContent"):
        script = f"return [...document.querySelectorAll(arguments[0])].map((e) => {expression})"
        return self.run(script, selector)

    def text(self, selector):
        return "\n".join(self.all(selector))

    def click(self, element):
        self.run("arguments[0].scrollIntoView({block: 'center'})", element)
        element.click()

    def press(self, label):
        """Click the first button or link of the article that has this text."""
        path = f"//article//*[self::button or self::a][normalize-space()='{label}']"
        self.click(self.driver.find_element(By.XPATH, path))

    def keys(self, *keys):
        webdriver.ActionChains(self.driver, duration=0).send_keys(*keys).perform()

    def fill(self, **fields):
        for name, text in fields.items():
            control = self.find(f".widget [name={name}]")
            if control.tag_name == "select":
                self.run("arguments[0].scrollIntoView({block: 'center'})", control)
                Select(control).select_by_visible_text(text)
            else:
                self.click(control)
                self.run("arguments[0].select()", control)
                self.keys(text or webdriver.Keys.DELETE)

    def fields(self):
        return dict(self.all(".widget [name]", "[e.name, e.value]"))

    def leave_and_come_back(self, link):
        here = self.driver.current_url
        self.press(link)
        self.wait(lambda: self.driver.current_url != here)
        self.driver.back()
        self.wait(lambda: self.driver.current_url == here and self.all(".widget button"))
        self.settle()

    def call(self, module, function, calls):
        """A function of docs/assets/live/ on each list of arguments: its result, or its error."""
        script = """const [url, name, calls] = arguments;
        return import(url).then((module) => calls.map((call) => {
            try { return module[name](...call); } catch (error) { return error.message; }
        }));"""
        return self.run(script, f"{self.address}assets/live/{module}.js", function, calls)

    def clipped(self):
        return self.run(_CLIPPED)

    def faults(self):
        """Errors in the page's scripts, and requests to any other site."""
        asked = self.run("return performance.getEntriesByType('resource').map((e) => e.name)")
        outside = [url for url in asked if not url.startswith((self.address, "data:", "blob:"))]
        return self.run("return window.faults") + outside
