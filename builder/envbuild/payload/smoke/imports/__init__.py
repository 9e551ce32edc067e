"""The import proof: packages are imported as their users do, and each failure comes with its evidence.

A *target* is `module`, or `module:name` for what `from module import name` gives.
"""
