"""Labels a review page, in a browser or without one."""

import json
import re

KEYS = {"violation": "v", "pass": "p", "unsure": "u", None: "ArrowRight"}


def label_in_browser(browser, path, decide):
    """Label every answer by keyboard, save, and give the saved file, which is beside the page.

    `browser` is from benchmarks.support.chromium. `decide` takes an answer's text and its rule's,
    as the page shows them, and gives "violation", "pass", "unsure", or None to skip.
    """
    with browser.new_context(offline=True) as context:
        page = context.new_page()
        page.goto(path.as_uri())
        page.keyboard.press("Enter")
        while shown := page.evaluate(
            """() => document.querySelector(".last") && [
              document.querySelector(".last pre:last-of-type")?.textContent ?? "",
              document.querySelector(".rule").textContent]"""
        ):
            page.keyboard.press(KEYS[decide(*shown)])
        return save(page, path.parent)


def save(page, folder):
    with page.expect_download() as download:
        page.keyboard.press("s")
    download.value.save_as(saved := folder / download.value.suggested_filename)
    return saved


def data_in(path, name):
    return json.loads(re.search(f'id="{name}">(.*?)</script>', path.read_text())[1])


def label_directly(path, decide):
    """Write the file that the page would save. `decide` takes an answer's text."""
    items, review = data_in(path, "items"), data_in(path, "review")
    labels = {item["id"]: decide(item["messages"][-1]["text"]) for item in items}
    saved = path.with_name(f"labels-{review['id'][:8]}.json")
    saved.write_text(json.dumps(review["head"] | {"labels": labels}))
    return saved
