"""What can go wrong in a measurement, and how to say it in one line."""


class UsageError(Exception):
    """A flag or a file is wrong."""


class WrongResult(Exception):
    """A contender's output isn't the reference's."""


def one_line(error: BaseException) -> str:
    lines = str(error).strip().splitlines()
    return lines[0] if lines else type(error).__name__
