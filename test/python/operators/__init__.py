"""`./dev ops`: PyTorch's operator database through the backend. See docs/operators.md."""
