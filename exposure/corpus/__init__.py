"""The corpus index: where every document lies, and tables that find it from its tokens."""
