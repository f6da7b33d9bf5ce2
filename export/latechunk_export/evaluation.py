"""The NumPy evaluator, under the name by which the benchmarks and the kernel tests import it."""

from latechunk.evaluation import Evaluator

__all__ = ["Evaluator"]
