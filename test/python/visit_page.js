// Appended to a page by test_explain_page.py: clicks through it and writes down what it sees.
{
  const all = (selector) => [...document.querySelectorAll(selector)];
  const one = (selector) => document.querySelector(selector);
  const click = (x) => x.dispatchEvent(new MouseEvent("click", { bubbles: true, cancelable: true }));
  const boxOf = (item) => item.firstChild.getBoundingClientRect();
  const overlap = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
  const seen = { opsAtFirst: all(".op").length };

  click(one(".module:not(.open)"));
  click(one(".module:not(.open)"));
  seen.opsAfterTwoClicks = all(".op").length;

  click(one("#collapse"));
  click(one("#overview"));
  click(one(".warning a"));
  const selected = one(".selected.warned");
  seen.warnedOp = {
    label: selected.querySelector("text").textContent,
    isInView: overlap(boxOf(selected), one("#view").getBoundingClientRect()),
  };
  seen.opPanel = one("#panel").textContent;

  click(one("#expand"));
  seen.opsExpanded = all(".op").length;
  seen.lowOps = all(".op.f16").length;
  seen.overlaps = 0;
  for (const parent of all(".open")) {
    const places = [...parent.querySelectorAll(":scope > .item")].map(boxOf);
    seen.overlaps += places.filter((a) => places.some((b) => a !== b && overlap(a, b))).length;
  }
  seen.edgesUpwards = all(".edge")
    .filter((x) => x.getPointAtLength(0).y >= Number(x.getAttribute("d").split("V").at(-1))).length;

  one("#search").value = "onerror f16";
  one("#search").dispatchEvent(new Event("input"));
  seen.found = all(".op:not(.dimmed)").length;
  one("#search").dispatchEvent(new KeyboardEvent("keydown", { key: "Enter" }));
  seen.foundPanel = one("#panel").textContent;
  seen.images = all("img").length;

  document.body.replaceChildren(document.createElement("output"));
  one("output").textContent = JSON.stringify(seen);
}
