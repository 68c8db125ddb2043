"""Uses the page of `ampc explain --html` in a browser, on a model of 2,000 ops."""

import html
import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

BROWSER = next(filter(shutil.which, ["chromium-headless-shell", "chromium", "google-chrome"]), None)
LAYERS, MARKUP = 200, "<img src=x onerror=document.title=1></script>"

# Each name, its operands and its module. The activation is one module, which is called twice.
LAYER = [
    ("layer_norm", ["in"], "norm"),
    ("mm", [0, "w"], "attention.query"),
    ("mm", [0, "w"], "attention.key"),
    ("mm", [1, 2], "attention"),
    ("softmax", [3], "attention"),
    ("relu", [4], "activation"),
    ("mm", [5, "w"], MARKUP),
    ("relu", [6], "activation"),
    ("mul", [7, "huge"], "gate"),
    ("add", ["in", 8], "sum"),
]


def model_text():
    lines, last = ['%huge = "amp.constant"() {value = 1.0e9} : () -> f64'], "%x"
    for layer in range(LAYERS):
        names = {"in": last, "w": "%w", "huge": "%huge"}
        for i, (op, operands, module) in enumerate(LAYER):
            last = names[i] = f"%v{layer}_{i}"
            types = ", ".join("f64" if x == "huge" else "!t" for x in operands)
            lines.append(
                f'{last} = "amp.{op}"({", ".join(names[x] for x in operands)}) : ({types}) -> !t '
                f'loc("layers.{layer}.{module}"("net.py":{i + 1}:0))'
            )
    return "\n".join([
        "!t = tensor<64x64xf32>",
        'func.func @main(%x: !t, %w: !t {amp.param = "w"}) -> !t {',
        *lines,
        f"return {last} : !t }}",
    ])  # fmt: skip


@pytest.mark.skipif(not BROWSER, reason="needs Chromium")
def test_the_page_works_at_2000_ops(tmp_path):
    command = ["ampc", "explain", "-", "--dtype", "f16", "--html", "-"]
    page = subprocess.run(command, input=model_text(), text=True, capture_output=True, check=True)
    visit = Path(__file__).with_name("visit_page.js").read_text()
    path = tmp_path / "page.html"
    path.write_text(f"{page.stdout}<script>{visit}</script>")
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking"]
    flags += [f"--user-data-dir={tmp_path}", "--window-size=1400,1000", "--dump-dom", path.as_uri()]
    dom = subprocess.run([BROWSER, *flags], text=True, capture_output=True, check=True, timeout=300)
    seen = json.loads(html.unescape(re.findall("<output>(.*)</output>", dom.stdout)[-1]))

    assert seen["opsAtFirst"] == 0
    assert seen["opsAfterTwoClicks"] == 4  # Attention and the activation are still closed.
    assert seen["warnedOp"] == {"label": "gate: mul", "isInView": True}
    assert "follows its operands" in seen["opPanel"]
    assert seen["opsExpanded"] == LAYERS * len(LAYER)
    assert seen["lowOps"] == LAYERS * 8
    assert seen["overlaps"] == seen["edgesUpwards"] == 0
    assert seen["found"] == LAYERS
    assert f"layers.0.{MARKUP}" in seen["foundPanel"]
    assert seen["images"] == 0
