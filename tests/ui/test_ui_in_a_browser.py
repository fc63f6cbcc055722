import json

import pytest
from harness import EXACT, floor, rows


@pytest.fixture
def shop(workspace):
    workspace.command("init", "--example", "shop", ".")
    workspace.gate()
    return workspace


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_the_whole_review_by_keyboard(shop, serve, page, expect):
    def press(key, then):
        page.keyboard.press(key)
        expect(page.locator("#detail .facts")).to_contain_text(then)

    page.goto(serve())
    expect(page.locator(".runs")).to_contain_text("needs review")
    page.locator(".runs a").press("Enter")
    expect(page.locator("#chip")).to_contain_text("BLOCK · exit 4")
    press("A", then="repeat-2")
    press("g", then="low-stock-1")
    press("a", then="low-stock-2")
    press("b", then="category-revenue-3")
    expect(page.locator("td.differs")).to_have_count(4)
    press("u", then="low-stock-2")
    press("g", then="category-revenue-3")
    page.keyboard.type("ngood grief: cancelled orders\n")
    press("b", then="monthly-1")
    press("j", then="monthly-2")
    press("k", then="monthly-1")
    press("g", then="monthly-2")
    press("g", then="passed")
    expect(page.locator("#chip")).to_contain_text("ALLOW · exit 0")
    page.get_by_role("link", name="Overview").press("Enter")
    expect(page.locator("h1")).to_have_text("Release allowed")

    ratings = lines(shop.path / "oloproof.ratings.jsonl")
    bad = [(each["case"], each["note"]) for each in ratings if each["rating"] == "bad"]
    assert (len(ratings), bad) == (7, [("category-revenue-3", "good grief: cancelled orders")])
    lacking = [row["id"] for row in lines(shop.path / "questions.jsonl") if "expected" not in row]
    assert lacking == ["low-stock-2"]
    assert shop.gate().code == 0


def test_adding_and_editing_a_question(shop, serve, page, expect):
    def click(name):
        page.get_by_role("button", name=name).click()

    data = shop.path / "questions.jsonl"
    before = data.read_bytes()
    page.goto(serve() + "questions")
    click("New question")
    page.get_by_label("Phrasing").fill("What is sold out today?")
    click("Add a phrasing")
    page.keyboard.type("What is gone?")
    click("Draft with the system")
    expect(page.locator("#detail table")).to_contain_text("Rooibos")
    page.get_by_label("Ground truth").fill("DROP TABLE products")
    click("Preview result")
    expect(page.locator("#detail table")).to_have_count(0)
    page.get_by_label("Ground truth").fill("SELECT 1")
    for name, told in [("", "Give the question a name"), ("teas", "Another"), ("gone", "Saved")]:
        page.get_by_label("Name").fill(name)
        page.get_by_role("button", name="Save", exact=True).click()
        expect(page.get_by_role("alert")).to_contain_text(told)
    assert data.read_bytes().startswith(before)
    assert lines(data)[-1] == {
        "id": "gone-2",
        "group_id": "gone",
        "input": {"question": "What is gone?"},
        "expected": {"sql": "SELECT 1"},
    }

    page.get_by_label("Phrasing").last.fill("What has run out?")
    page.get_by_role("button", name="Remove").first.click()
    page.get_by_role("button", name="Save", exact=True).click()
    expect(page.locator("#list [aria-current]")).to_contain_text("What has run out?×1")
    assert [row["id"] for row in lines(data)[42:]] == ["gone-2"]

    data.write_text(data.read_text().replace("SELECT 1", "SELECT 2"))
    page.get_by_label("Phrasing").fill("Too late")
    page.get_by_role("button", name="Save", exact=True).click()
    expect(page.get_by_role("alert")).to_contain_text("has changed in the file")


def test_running_all_a_selection_and_picked_cases(workspace, serve, page, expect):
    workspace.suite("ppp pf pp")
    workspace.policy(floor(0.05), cluster_weighting="group")
    page.goto(address := serve())
    expect(page.locator("#history")).to_contain_text("No runs yet")
    page.get_by_role("button", name="Run all").click()
    expect(page.locator("#job")).to_contain_text("exit 0, allowed")
    assert len(workspace.calls()) == 7

    page.get_by_role("link", name="Open it").click()
    page.get_by_role("link", name="1 missed").click()
    page.get_by_role("button", name="Pick all shown").click()
    page.get_by_label("Call afresh").check()
    page.get_by_role("button", name="Run 1 case").click()
    expect(page.locator("#job")).to_contain_text("exit 5")
    assert workspace.calls() == [{"say": "no", "n": 4}]

    page.goto(address + "questions")
    page.keyboard.press("x")
    page.get_by_label("Call afresh").check()
    page.get_by_role("button", name="Run 3 cases").click()
    expect(page.locator("#job")).to_contain_text("exit 5")
    assert sorted(each["n"] for each in workspace.calls()) == [0, 1, 2]
    page.get_by_role("button", name="Run all").click()
    expect(page.locator(".trend circle")).to_have_count(2)


def test_a_blind_sample_hides_the_judge(workspace, serve, page, expect, judge):
    workspace.recorded("pfp", evaluators=[judge])
    workspace.policy(floor(0.1))
    workspace.gate()
    page.goto(serve() + "run?id=latest")
    page.get_by_role("link", name="Rate a blind sample").click()
    expect(page.locator("#detail")).to_contain_text("Does it agree?")
    assert "SECRET" not in page.content()
    for key, rated in zip("buggg", [1, 0, 1, 2, 3], strict=True):
        page.keyboard.press(key)
        expect(page.locator("#chip")).to_have_text(f"{rated} of 3 rated")
    page.get_by_role("link", name="See how the judge did").click()
    expect(page.locator("#overview")).to_contain_text("it fails 1 of 3")


def test_markup_stays_text_in_every_field(workspace, serve, page, expect):
    evil = "</script><!--\"'><img src=x onerror=alert(1)>{{7*7}}"
    cases = [
        {
            "id": f"{evil}{n}",
            "group_id": evil,
            "input": {"say": f"{evil}{n}", evil: evil},
            "expected": {"label": f"{evil}0"},
            "metadata": {"kind": evil},
        }
        for n in range(2)
    ]
    workspace.suite(
        [*cases, *rows("e")],
        project=evil,
        system={"name": evil, "version": evil, "callable": "app:answer"},
        evaluators=[EXACT | {"criterion": evil}],
        slices=["metadata.kind"],
        metrics=[{"id": evil + "m", "type": "classification", "criterion": evil}],
    )
    workspace.policy(floor(0.5, metric=evil, id=evil), cluster_weighting="group")
    workspace.gate()
    workspace.command("review", "--case", f"{evil}0", "--bad", "--note", evil, "--by", evil)
    workspace.gate("--oloproof-html=page.html")
    address, report = serve(), (workspace.path / "page.html").as_uri()
    run = address + "run?id=latest"
    for url in (report, report + "#cases", address, address + "questions", run, run + "#cases"):
        page.goto(url)
        expect(page.locator("main:visible")).to_contain_text(evil)
        assert page.locator("img").count() == 0
    page.keyboard.press("g")
    expect(page.locator("#detail")).to_contain_text("rated good")
    assert page.locator("img").count() == 0
    page.goto(address + "run?id=<img src=x>")
    expect(page.locator("main")).to_contain_text("<img src=x>")


def test_the_report_works_offline(workspace, page, expect):
    metrics = [{"id": "labels", "type": "classification", "criterion": "right"}]
    workspace.recorded("fp" + "p" * 448, metrics=metrics)
    workspace.policy(floor(0.9))
    workspace.gate()
    workspace.recorded("pf" + "p" * 448, metrics=metrics)
    workspace.gate("--oloproof-baseline=latest", "--oloproof-html=page.html")
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(report := (workspace.path / "page.html").as_uri())
    expect(page.locator(".rule")).to_contain_text("needs at least 90%")
    expect(page.locator(".matrix .wrong title")).to_have_text("yes taken for no: 1")
    page.get_by_role("link", name="1 broken").click()
    expect(page.locator("#detail mark")).to_have_text(["no", "yes"])
    page.get_by_role("button", name="All 450").click()
    page.get_by_role("button", name="250 more").click()
    expect(page.locator("#detail h2")).to_have_text("c200")
    page.keyboard.type("/c44")
    expect(page.locator(".item")).to_have_count(11)
    assert requests == [report]


def test_long_outputs_are_cut_in_the_report_and_whole_in_the_ui(workspace, serve, page, expect):
    cases = [{"id": f"c{n}", "input": "?", "expected": "yes"} for n in range(2)]
    outputs = [{"id": "c0", "label": "long " * 600_000 + "THE END"}, {"id": "c1", "label": "yes"}]
    workspace.recorded(outputs, cases)
    workspace.pytest("oloproof.yaml", "--tb=no", "--oloproof-html=page.html")
    page.goto((workspace.path / "page.html").as_uri() + "#cases")
    expect(page.locator("#detail .aside")).to_contain_text("Shortened")
    assert "THE END" not in (workspace.path / "page.html").read_text()
    page.goto(serve() + "run?id=latest#cases")
    expect(page.locator("#detail dd").first).to_contain_text("THE END")
