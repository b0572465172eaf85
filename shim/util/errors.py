"""The one kind of failure that a command reports as a line of text instead of a traceback."""


class UserError(Exception):
    """Something that the person running ykshim can fix. The message names the cause."""
