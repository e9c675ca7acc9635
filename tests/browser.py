"""Headless Chromium, and a user at the form of `offers --html`."""

import os
import shlex
import shutil

from selenium import webdriver
from selenium.webdriver.common.by import By

from .support import require

QUIET = ("disable-gpu", "disable-quic", "no-first-run", "disable-background-networking")
QUIET += ("disable-component-update", "disable-sync", "disable-dev-shm-usage")
# Sets fields as a user would, in one round trip. A choice goes by its text.
FILL = """
for (const [selector, value] of arguments[0]) {
  const field = document.querySelector(selector);
  const option = [...(field.options || [])].find((each) => each.text === value);
  field.value = option ? option.value : value;
  field.dispatchEvent(new Event("input", { bubbles: true }));
}
"""


def start():
    options = webdriver.ChromeOptions()
    options.binary_location = require(shutil.which("chromium"), "chromium")
    for switch in ("headless", *QUIET):
        options.add_argument("--" + switch)
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    program = require(shutil.which("chromedriver"), "chromedriver")
    return webdriver.Chrome(options, webdriver.ChromeService(program))


class Page:
    def __init__(self, browser, path, text, width=1000):
        self.browser = browser
        path.write_text(text)
        size = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": width < 500}
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
        browser.get_log("browser")
        browser.get(path.as_uri())

    def find(self, selector):
        return self.browser.find_element(By.CSS_SELECTOR, selector)

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map((e) => e.textContent)"
        return self.browser.execute_script(script, selector)

    def fields(self):
        """For each list in the form, its selector and the texts of its choices."""
        script = """return [...document.querySelectorAll("select")].map((field) => [
            field.id ? "#" + field.id : `[data-resource="${field.dataset.resource}"]`,
            [...field.options].map((option) => option.text)])"""
        return dict(self.browser.execute_script(script))

    def fill(self, values):
        self.browser.execute_script(FILL, [[key, str(value)] for key, value in values.items()])

    def arguments(self):
        """Those of the qsub line."""
        return shlex.split(self.texts("#qsub")[0])[1:]

    def hosts(self):
        return set(" ".join(self.texts("#matches p")).split())

    def errors(self):
        return [entry["message"] for entry in self.browser.get_log("browser")]
