"""These tests read the built site, so run `mkdocs build` first."""

import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from driving import ROOT, Browser, start


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *details):
        pass


@pytest.fixture(scope="session")
def address():
    """Where the site is served. It is not the address that the site was built for."""
    assert (ROOT / "site" / "index.html").exists(), "Run mkdocs build first."
    handler = partial(QuietHandler, directory=ROOT / "site")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@pytest.fixture(
    scope="session",
    params=[pytest.param(n, marks=pytest.mark.xdist_group(n)) for n in ("chromium", "firefox")],
)
def _browser(request, address, tmp_path_factory):
    downloads = tmp_path_factory.mktemp("downloads")
    with start(request.param, downloads) as driver:
        yield Browser(driver, address, downloads)


@pytest.fixture
def browser(_browser):
    """Each browser in turn. The test must leave it with no error and no outside request."""
    yield _browser
    assert _browser.faults() == []
