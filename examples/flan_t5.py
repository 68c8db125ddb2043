"""Finds out why the pretrained flan-t5-small gives NaN in float16, cures it and tunes it.

    ./dev run python -m examples.flan_t5

The model is downloaded once (310 MB).
"""

import sys
from typing import Any

import torch
import transformers
from torch import Tensor, nn

import ampc

NAME = "google/flan-t5-small"
TOLERANCE = 0.01
QUESTIONS = [
    "Translate English to German: The house is wonderful, and the garden is large.",
    "Answer the question: what is the capital of France?",
]
ANSWERS = ["Das Haus ist wunderbar, und der Garten ist groß.", "Paris"]


def load() -> tuple[nn.Module, dict[str, Any]]:
    """The model, and the keyword arguments that score the answers to the questions."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
    model = transformers.T5ForConditionalGeneration.from_pretrained(NAME).eval()
    questions = tokenizer(QUESTIONS, padding=True, return_tensors="pt")
    answers = tokenizer(ANSWERS, padding=True, return_tensors="pt")["input_ids"]
    return model, {
        "input_ids": questions["input_ids"],
        "attention_mask": questions["attention_mask"],
        "decoder_input_ids": model.prepare_decoder_input_ids_from_labels(answers),
        "use_cache": False,
    }


def describe(name: str, logits: Tensor, exact: Tensor) -> float:
    """Prints how far the logits are from float32's, and returns that."""
    error = float((logits.float() - exact).norm() / exact.norm())
    finite = float(logits.isfinite().float().mean())
    print(f"{name}: {finite:.0%} of the logits are finite; relative error {error:.2g}")
    return error


def main() -> int:
    model, inputs = load()
    with torch.no_grad():
        exact = model(**inputs).logits
        with torch.autocast("cpu", torch.float16):
            describe("PyTorch's float16 autocast", model(**inputs).logits, exact)

        diagnosis = ampc.diagnose(model, kwargs=inputs, options={"dtype": "f16"})
        print(f"\n{diagnosis}\n")

        # The lowest assignment does not depend on whether float16 is fast on this CPU.
        tuning = ampc.tune(model, [inputs], tolerance=TOLERANCE, dtype="f16")
        print(f"{tuning}\n")
        tuned = torch.compile(model, backend="ampc", options=tuning.lowest_options)
        error = describe("ampc with the lowest policy", tuned(**inputs).logits, exact)
    return 0 if diagnosis.keep_f32 and error <= TOLERANCE else 1


if __name__ == "__main__":
    sys.exit(main())
