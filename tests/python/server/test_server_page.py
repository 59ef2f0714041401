"""The page, in headless Chromium and by keyboard. PIPPIN_SCREENSHOTS names a folder for pictures of it."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest

from support import models, scripted_model
from support.browser import Browser
from support.serving import CHAT, DECIDE, MARKUP, MARKUP_TOKEN, Server, chat_model, user


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    program = shutil.which("chromium") or shutil.which("google-chrome")
    if not program:
        pytest.skip("needs chromium")
    opened = Browser(program, tmp_path_factory.mktemp("profile"))
    yield opened
    opened.close()


@pytest.fixture(scope="module")
def model(cached, tmp_path_factory):
    return chat_model(models.checkpoint(cached, "llama"), tmp_path_factory.mktemp("models") / "tiny-llama")


@pytest.fixture(scope="module")
def server(pippin, model):
    with Server(pippin, model) as running:
        yield running


@pytest.fixture
def page(browser, server):
    browser.open(server.url)
    browser.wait_for("#prompt")
    yield browser
    assert browser.seen("Runtime.exceptionThrown") == []
    urls = [event["request"]["url"] for event in browser.seen("Network.requestWillBeSent")]
    assert urls and all(url.startswith((f"{server.url}/", "data:")) for url in urls)


def say(page, text):
    count = len(page.texts(".assistant"))
    page.type(text)
    page.press("Enter")
    page.wait_for(f".assistant:nth-child({2 * count + 2})[aria-busy=false]")


def letters(text):
    return re.sub("[^A-Za-z]", "", text)


def next_tab(page):
    page.focus("[role=tab][aria-selected=true]")
    page.press("ArrowRight")


def decide(page):
    page.focus("#ask")
    page.press("Enter")
    page.wait_for(".bar")


@pytest.mark.parametrize(("device", "width", "height"), [("desktop", 1100, 800), ("phone", 375, 740)])
def test_every_view_works_and_fits(page, server, device, width, height):
    def look(view):
        assert page.run("document.documentElement.scrollWidth") <= width
        if "PIPPIN_SCREENSHOTS" in os.environ:
            page.screenshot(Path(os.environ["PIPPIN_SCREENSHOTS"]) / f"{device}-{view}.png")

    page.open(server.url, width, height)
    page.wait_for("#prompt")
    look("empty")
    page.run("document.getElementById('max-tokens').value = 30")
    messages = []
    for text in ["What may I do with the work?", "And then?"]:
        say(page, text)
        messages += user(text)
        messages.append(server.json(CHAT, {"messages": messages, "max_tokens": 30})["choices"][0]["message"])
    assert list(map(letters, page.texts(".user, .content"))) == [letters(message["content"]) for message in messages]
    assert all("tokens/s" in note for note in page.texts(".assistant .note"))
    look("chat")

    next_tab(page)
    decide(page)
    question = {"type": "noul", "instructions": "Is this urgent?"}
    state = page.run("document.getElementById('state').value")
    yes = server.json(DECIDE, {"state": state, "questions": {"q": question}})["answers"]["q"]["noul"]
    assert page.texts(".bar > :first-child") == ["billing", "support", "sales", "Yes", "No"]
    assert page.texts(".bar > :last-child")[3] == f"{yes:.1%}"
    drawn = page.run("[...document.querySelectorAll('.fill')].map(n => n.offsetWidth / n.parentNode.offsetWidth)")
    assert drawn[3] == pytest.approx(yes, abs=0.02)
    look("decisions")

    next_tab(page)
    assert {"inputIds", "keyCache", "logits"} <= set(page.texts("td")) and "2,048 tokens" in page.texts("dd")
    look("model")


def test_markup_stays_text(page):
    # The model has a token that spells markup; this makes it the likeliest.
    page.run(f"""{{
        const plain = fetch, forced = {{ logit_bias: {{ {MARKUP_TOKEN}: 100 }}, max_completion_tokens: 2 }};
        window.fetch = (path, init) => plain(path, path.includes("chat")
            ? {{ ...init, body: JSON.stringify({{ ...JSON.parse(init.body), ...forced }}) }} : init);
    }}""")
    say(page, MARKUP)
    assert page.texts(".user, .content") == [MARKUP, MARKUP * 2]
    next_tab(page)
    page.focus(".criteria textarea")
    page.type(f"{MARKUP}\nplain")
    decide(page)
    assert page.texts(".bar > :first-child")[0] == MARKUP
    assert page.run("[document.querySelectorAll('img, b').length, 'ran' in window]") == [0, False]


@pytest.mark.parametrize(
    ("text", "html"),
    [
        (
            "# A\nb **c *d*** `*e*` ~~f~~",
            "<h2>A</h2><p>b <strong>c <em>d</em></strong> <code>*e*</code> <del>f</del></p>",
        ),
        ("a_b_c 2 * 3 * 4 \\*d*", "<p>a_b_c 2 * 3 * 4 *d*</p>"),
        ("```c\n<b>\n\n# x", "<pre><code>&lt;b&gt;\n\n# x</code></pre>"),
        ("3. a\n   - b\n\n4. c", '<ol start="3"><li><p>a</p><ul><li><p>b</p></li></ul></li><li><p>c</p></li></ol>'),
        ("> a\n\n---", "<blockquote><p>a</p></blockquote><hr>"),
        ("a|b\n-|-\n1|2", "<table><tr><th>a</th><th>b</th></tr><tr><td>1</td><td>2</td></tr></table>"),
        ("[a](javascript:ran=1)", "<p>[a](javascript:ran=1)</p>"),
        ("![a](http://b/)", '<p><a href="http://b/" title="http://b/" target="_blank" rel="noreferrer">a</a></p>'),
    ],
    ids=range(8),
)
def test_markdown_becomes_elements(page, text, html):
    page.run(f"""import("./markdown.js").then(({{ element, markdown }}) =>
        document.body.append(element("div", "shown", ...markdown({json.dumps(text)}))))""")
    page.wait_for(".shown")
    assert page.run("document.querySelector('.shown').innerHTML") == html


def test_calls_are_shown_and_answered_and_a_schema_is_taken(pippin, browser, tmp_path):
    def enter(text):
        browser.type(text)
        browser.press("Enter")

    def settle(field, value):
        browser.run(f"document.getElementById('{field}').value = {json.dumps(value)}")

    weather = {"name": "get_weather", "parameters": {"properties": {"city": {"type": "string"}}}}
    with Server(pippin, scripted_model.checkpoint(tmp_path / "scripted")) as server:
        browser.open(server.url)
        browser.wait_for("#prompt")
        settle("tools", json.dumps([{"type": "function", "function": weather}]))
        say(browser, "How is the weather?")
        assert browser.texts(".call") == ['get_weather{"city": "Rome"}', 'get_weather{"city": "Oslo"}']
        enter("Sun")
        enter("Snow")
        browser.wait_for(".assistant:nth-child(5)[aria-busy=false]")
        assert browser.texts(".result") == ["Sun", "Snow"] and browser.texts(".content strong") == ["sunny"]
        settle("schema", "{")
        enter("Report")
        browser.wait_for("#problem")
        settle("schema", '{"type": "object"}')
        browser.press("Enter")
        browser.wait_for(".assistant:nth-child(7)[aria-busy=false]")
        assert json.loads(browser.texts(".content pre")[0]) == scripted_model.REPORT
        if "PIPPIN_SCREENSHOTS" in os.environ:
            browser.screenshot(Path(os.environ["PIPPIN_SCREENSHOTS"]) / "tools.png")


def test_a_refusal_is_shown_and_the_message_kept(page):
    page.type("é" * 3000)
    page.press("Enter")
    page.wait_for("#problem")
    assert "room for 2048" in page.texts("#problem")[0]
    assert page.run("document.getElementById('prompt').value.length") == 3000 and not page.texts(".message")


def test_the_page_asks_for_the_key(pippin, model, browser):
    with Server(pippin, model, "--api-key", "sesame", "--name", MARKUP) as server:
        browser.open(server.url)
        browser.wait_for("#key")
        browser.type("sesame")
        browser.press("Enter")
        browser.wait_for("#prompt")
        assert not browser.texts("#key, #problem")
        assert browser.run("document.querySelector('dd').textContent") == MARKUP
