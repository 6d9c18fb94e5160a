"""Recordings of format 1, which hold one turn's HTTP exchanges. The first release wrote them, and they still replay.

Cassettes took their place. They share the saved workspace in `format` and `workspace`, and the `Mask` in `masking`.
"""
