"""An operator in a real browser, at the width of a phone."""

from tests.harness.console import HOME, PASSWORD

PHONE = {"width": 390, "height": 800}


class Tab:
    def __init__(self, context, site):
        self.site, self.page = site, context.new_page()

    def beside(self):
        """Another tab of the same browser."""
        return Tab(self.page.context, self.site)

    def open(self, path="", home=HOME):
        self.page.goto(self.site.api_url + home + path)
        return self

    def log_in(self, name="oncall"):
        self.page.get_by_label("Operator").fill(name)
        self.page.get_by_label("Password").fill(PASSWORD)
        return self.press("Log in")

    def press(self, name):
        """Clicks the button or link with this name, and waits for the page that follows."""
        control = self.page.get_by_role("button", name=name).or_(self.page.get_by_role("link", name=name))
        with self.page.expect_navigation():
            control.first.click()
        return self

    def confirm(self, reason="a reason"):
        self.page.get_by_label("Reason").first.fill(reason)
        return self.press(" in PRODUCTION for ")

    def read(self, part="main"):
        self.page.wait_for_load_state()
        width = self.page.evaluate("document.documentElement.scrollWidth")
        assert width <= PHONE["width"], f"{self.page.url} is wider than a phone"
        return " ".join(self.page.locator(part).inner_text().split())
