"""Triton kernels. Each takes only pointers, and compile-time constants written in capitals.

Buffers hold a multiple of 64 rows, so no kernel masks rows. Spare rows hold junk that no real row reads.
"""
