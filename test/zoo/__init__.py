"""`./dev zoo`: many architectures at a tiny size. docs/models.md is its manual."""
