"""The native CUDA back end: Triton kernels and cuBLASLt on packed tokens, without PyTorch."""
