"""The failures that users see as a line of text instead of a traceback."""


class SsdError(Exception):
    """Something the user can put right. The message names the cause and, where there is one, the way on."""


def first_line(error: Exception) -> str:
    """Another library's error, short enough to quote in one of ours."""
    return str(error).strip().partition("\n")[0][:160] or type(error).__name__


def is_out_of_memory(error: Exception) -> bool:
    """torch and OpenVINO raise a plain RuntimeError, so only its text tells."""
    phrases = ("out of memory", "can't allocate memory", "failed to allocate", "bad_alloc")
    return isinstance(error, MemoryError) or any(phrase in str(error).lower() for phrase in phrases)


def missing_library(error: Exception) -> str | None:
    """What to install, if `error` comes from the light install's lack of a library."""
    if not isinstance(error, ModuleNotFoundError) or not error.name or error.name.startswith("ssd."):
        return None
    return (
        f"this needs {error.name.partition('.')[0]}, which is not installed. The light install only runs OpenVINO "
        "files; for the rest, run `pip install -r requirements.txt`"
    )
