"""The native x86-64 back end: kernels written in Python and compiled by LLVM for this processor."""
