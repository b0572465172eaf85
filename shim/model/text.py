"""Users' text, made safe to show."""


def printable(text: str) -> str:
    """One line with every control character spelled out, so that text cannot steer a terminal or forge a log line."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else (text[: max(limit - 3, 0)] + "...")[:limit]
