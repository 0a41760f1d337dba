"""The parts of the console's pages, found as a user would find them."""

MARKUP = "<img src=x onerror=alert(1)>"


def press(page, button):
    page.get_by_role("button", name=button, exact=True).click()


def field(page, label):
    return page.get_by_label(label, exact=True).and_(page.locator("input, select, textarea"))


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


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
