from tests.support.browser import browser, page
from tests.support.typescript import app

__all__ = ["app", "browser", "page"]
