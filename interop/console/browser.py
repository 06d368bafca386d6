"""The console as a user sees it. As a program, prints what `URL PAGE` keeps asking for."""

import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import urlencode

from playwright.sync_api import Browser, Locator, Page, expect, sync_playwright

PATIENCE_MS = 20_000


@contextmanager
def chromium() -> Iterator[Browser]:
    expect.set_options(timeout=PATIENCE_MS)
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=shutil.which("chromium")) as browser,
    ):
        yield browser


class Console:
    def __init__(self, page: Page, url: str) -> None:
        self.page, self.url = page, url
        self.dialog = page.get_by_role("dialog")
        self.alert = self.dialog.get_by_role("alert")
        self.preview = self.dialog.get_by_label("Preview")
        self.toasts = page.get_by_role("status")
        self.main = page.get_by_role("main")
        page.set_default_timeout(PATIENCE_MS)
        page.goto(url)

    def try_to_log_in(self, user: str, password: str) -> None:
        self.page.get_by_label("User name").fill(user)
        self.page.get_by_label("Password").fill(password)
        self.page.get_by_role("button", name="Log in").click()

    def log_in(self, user: str = "guest", password: str = "guest") -> None:
        self.try_to_log_in(user, password)
        expect(self.page.get_by_role("navigation")).to_be_visible()

    def open(self, path: str, **params: str) -> None:
        """Returns once the page has its data."""
        self.page.evaluate("document.querySelector('h1')?.setAttribute('data-old', '')")
        self.page.goto(f"{self.url}/#/{path}?{urlencode(params)}")
        expect(self.page.locator("h1:not([data-old])")).to_be_visible()

    def refresh_paths(self) -> list[str]:
        """The requests of one refresh of the open page."""
        paths: list[str] = []
        self.page.on("request", lambda it: paths.append(it.url.removeprefix(self.url)))
        while len(paths) == len(set(paths)):
            self.page.wait_for_event("request")
        return list(dict.fromkeys(paths))

    def row(self, text: str) -> Locator:
        return self.main.get_by_role("row").filter(has_text=text)

    def tile(self, label: str) -> Locator:
        return self.main.get_by_role("group", name=label, exact=True).locator("strong")

    def click(self, button: str, within: Locator | None = None) -> None:
        (within or self.main).get_by_role("button", name=button, exact=True).click()

    def submit(self, button: str, fields: dict[str, str], within: Locator | None = None) -> None:
        """Opens a dialog, fills it in by its labels, and submits it."""
        self.click(button, within)
        self.fill(fields)
        self.confirm()

    def fill(self, fields: dict[str, str]) -> None:
        for label, value in fields.items():
            field = self.dialog.get_by_label(label, exact=True)
            match field.evaluate("field => field.type"):
                case "select-one":
                    field.select_option(value)
                case "checkbox":
                    field.set_checked(value == "yes")
                case "file":
                    field.set_input_files(value)
                case _:
                    field.fill(value)

    def confirm(self) -> None:
        self.dialog.locator("button.primary").click()

    def finish_double_click(self) -> None:
        """Gives the dialog's main button the second click of a double click."""
        self.dialog.locator("button.primary").hover()
        self.page.mouse.down(click_count=2)
        self.page.mouse.up(click_count=2)

    def do(self, button: str, fields: dict[str, str], within: Locator | None = None) -> None:
        """As `submit`, and it must succeed."""
        self.submit(button, fields, within)
        expect(self.dialog).to_have_count(0)

    def do_after_preview(
        self, button: str, fields: dict[str, str], within: Locator | None = None
    ) -> str:
        """The same, for a dialog that shows a preview first. Returns the text of that."""
        self.submit(button, fields, within)
        text: str = self.preview.inner_text()
        self.confirm()
        expect(self.dialog).to_have_count(0)
        return text


if __name__ == "__main__":
    with chromium() as browser:
        console = Console(browser.new_page(), sys.argv[1])
        console.log_in()
        console.open(sys.argv[2], sort="messages_ready", descending="true")
        print(*console.refresh_paths(), sep="\n")
