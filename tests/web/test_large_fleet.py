from playwright.sync_api import expect

from tests.web.large_fleet import large_fleet


def test_the_page_stays_small_with_a_thousand_hosts(cluster, page):
    with large_fleet(cluster, nodes=25, waiting=10_000) as web:
        for path in ("/api/fleet", "/api/nodes", "/api/jobs", "/api/jobs?show=running", "/metrics"):
            assert 1000 < len(web.get(path).text) < 32_000
        page.goto(f"{web.url}#token={web.admin.token}")
        expect(page.locator("#summary")).to_contain_text("22 sites · 1,000 hosts · 0 of 2,000 cores free")
        expect(page.locator("#queue")).to_contain_text("and 9,992 more")
        assert page.locator("*").count() < 3000

        page.get_by_role("button", name="Next").click()
        expect(page.locator("#nodes strong").first).to_have_text("node-0010")
        page.get_by_label("Find a node").fill("shop-19")
        expect(page.locator("#nodes strong")).to_have_text(["node-0019"])
        page.get_by_label("Find a site").fill("shop-17")
        expect(page.locator(".site strong")).to_have_text(["shop-17"])
