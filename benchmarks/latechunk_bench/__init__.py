"""PyTorch references, parity and benchmarks. The only package that uses PyTorch."""
