"""Retrieval quality on labelled questions. `docs/eval.md` gives the layouts and the metrics."""
