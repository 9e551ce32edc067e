"""The checks. Each takes a `Context`, and returns, or raises to fail. `catalog` lists them."""
