"""What the vectors should be, computed with transformers in fp32. No checkpoint's own code is run."""

from latechunk_bench.reference.embedding import Reference

__all__ = ["Reference"]
