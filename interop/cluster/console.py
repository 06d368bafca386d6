"""Logs in to the console at the given URL, and looks for three nodes with their roles."""

import sys

from playwright.sync_api import expect

from interop.console.browser import Console, chromium

if __name__ == "__main__":
    with chromium() as browser:
        console = Console(browser.new_page(), sys.argv[1])
        console.log_in()
        expect(console.main.get_by_text("leader", exact=True)).to_have_count(1)
        expect(console.main.get_by_text("follower", exact=True)).to_have_count(2)
        expect(console.main.get_by_text("0 in the log")).to_have_count(3)
