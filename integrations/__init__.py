"""Adapters for training frameworks, one module each. They import only `exposure`."""
