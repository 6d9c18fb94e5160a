"""The built-in plugins, one folder each. `harness/features.py` lists them."""
