"""What the page shows when its server is lost, or its viewer's rights are. The browser is handed each answer."""

import json
from pathlib import Path

import pytest
from playwright.sync_api import expect

from sluice.ui.board import run_row
from sluice.ui.shared import server

PAGE = Path(server.__file__).parents[1] / "page"
ORIGIN = "http://127.0.0.1"


def row(name):
    metadata = {"namespace": "shop", "name": name, "uid": name, "creationTimestamp": "2026-01-01T00:00:00Z"}
    return run_row({"metadata": metadata, "spec": {"definition": "main"}})


@pytest.fixture
def visit(chromium):
    page = chromium.new_page()

    def opened(answers, *, shared):
        def answer(route):
            path = route.request.url.removeprefix(f"{ORIGIN}/").partition("?")[0]
            if path in answers:
                route.fulfill(body=json.dumps(answers[path]) + "\n")
            elif path.startswith("api/"):
                route.abort()
            elif path:
                route.fulfill(path=PAGE / path)
            else:
                index = (PAGE / "index.html").read_text().replace("</head>", f"{server._ACCOUNT * shared}</head>")
                route.fulfill(body=index, content_type="text/html")

        page.route("**/*", answer)
        page.goto(f"{ORIGIN}/#/runs?q=order")
        return page

    yield opened
    page.close()


@pytest.mark.parametrize("shared", [False, True])
def test_only_a_page_from_sluice_ui_names_that_command_when_its_server_is_lost(visit, shared):
    main = visit({}, shared=shared).locator("main")
    expect(main).to_contain_text("server does not answer")
    assert ("sluice ui" in main.inner_text()) != shared


def test_deleted_runs_go_with_the_live_ones_when_they_may_no_longer_be_listed(visit):
    answers = {
        "api/board": {"tables": {"runs": {"listed": True, "trouble": "", "rows": {"shop/order-2": row("order-2")}}}},
        "api/deleted": {"rows": [row("order-1") | {"deleted": True}], "missing": []},
    }
    page = visit(answers, shared=True)
    expect(page.locator(".rows .row")).to_have_count(2)
    answers["api/board"] = {"tables": {"runs": {"listed": False, "trouble": "forbidden", "rows": {}}}}
    expect(page.locator(".rows .row")).to_have_count(0)
    expect(page.locator("main")).to_contain_text("The runs cannot be listed")
