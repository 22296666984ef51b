"""The one exception that users see as a line of text instead of a traceback."""


class SsdError(Exception):
    """Something the user can put right. The message names the cause and, where there is one, the way on."""
