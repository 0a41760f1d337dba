"""The parts of the console's pages, found as a user would find them."""

import re

from playwright.sync_api import expect

MARKUP = "<img src=x onerror=alert(1)>"


def press(page, button):
    page.get_by_role("button", name=button, exact=True).click()


def field(page, label):
    return page.get_by_label(label, exact=True).and_(page.locator("input, select, textarea"))


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def unfold(page, title):
    page.locator("details:not([open]) > summary", has_text=title).click()


def sign_in(page, key):
    field(page, "Admin key").fill(key)
    press(page, "Continue")


def arm_rows(page):
    return region(page, "Arms").locator("tbody tr")


def cell(row, heading):
    return row.locator(f"[data-heading='{heading}']")


def visit(page, service, name, more=""):
    page.goto(f"{service.url}/#/experiments/{name}{more}")


def sticks_out(page):
    """The tags of whatever is wider than the screen, or than a box that scrolls around it."""
    return page.evaluate(
        """[document.documentElement, ...document.querySelectorAll("div, section")]
            .filter((one) => one.scrollWidth > one.clientWidth + 1 && one.clientWidth > 1)
            .map((one) => `${one.tagName}.${one.className}`)"""
    )


def saved(page, service, name, version):
    expect(page.get_by_text(f"Version {version} ·")).to_be_visible()
    return service.get(name)["config"]


def refused(page, label, complaint):
    expect(field(page, label)).to_have_attribute("aria-invalid", "true")
    expect(field(page, label)).to_have_accessible_description(re.compile(complaint))
