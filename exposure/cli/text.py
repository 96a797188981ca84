"""Keeps users' text from acting on the terminal."""


def printable(text: str) -> str:
    """`text` with control characters, line breaks included, spelled out."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
