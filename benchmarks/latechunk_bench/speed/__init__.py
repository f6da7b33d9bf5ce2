"""Timing latechunk and its peers side by side."""
