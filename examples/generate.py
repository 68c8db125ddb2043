"""Generates text with a compiled distilgpt2, and compares the tokens with eager PyTorch's.

./dev run python -m examples.generate
"""

import copy
import sys

import torch
import transformers

from ampc import _inspect

NAME = "distilbert/distilgpt2"
PROMPTS = "The best way to learn a language is", "In 1969, astronauts"
NEW_TOKENS = 24


def main() -> int:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    tokenizer = transformers.AutoTokenizer.from_pretrained(NAME, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    prompts = tokenizer(list(PROMPTS), padding=True, return_tensors="pt")
    eager = transformers.AutoModelForCausalLM.from_pretrained(NAME).eval()
    model = copy.deepcopy(eager)
    model.forward = torch.compile(model.forward, backend="ampc", options={"freeze": True})

    agrees = True
    for cache in ("dynamic", "static"):
        torch.compiler.reset()
        options = {"max_new_tokens": NEW_TOKENS, "cache_implementation": cache, **prompts}
        with torch.autocast("cpu", torch.float16), _inspect.record() as graphs:
            tokens, expected = model.generate(**options), eager.generate(**options)
        is_same = torch.equal(tokens, expected)
        agrees &= is_same
        print(f"{cache} cache: {len(graphs)} graphs, {'' if is_same else 'NOT '}eager's tokens")
        for text in tokenizer.batch_decode(tokens, skip_special_tokens=True):
            print(f"  {text!r}")
    return int(not agrees)


if __name__ == "__main__":
    sys.exit(main())
