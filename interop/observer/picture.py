"""`URL REQUEST_ID FILE`: photographs the sequence diagram of one request."""

import sys

from interop.console.browser import Console, chromium

if __name__ == "__main__":
    url, request_id, file = sys.argv[1:]
    with chromium() as browser:
        page = browser.new_page(viewport={"width": 1240, "height": 830}, device_scale_factor=1.5)
        console = Console(page, url)
        console.log_in()
        console.open("rpc-trace", id=request_id)
        console.main.get_by_role("region", name="Sequence").screenshot(path=file)
