"""The exceptions that fp8mm raises."""


class Error(Exception):
    """The base of fp8mm's errors. It is raised directly when a device or its driver fails."""

    __module__ = "fp8mm"


class InvalidArgument(Error, ValueError):
    """The call is wrong. Nothing was written."""

    __module__ = "fp8mm"


class Unsupported(Error, NotImplementedError):
    """The call is valid, but this build or device can't do it. Nothing was written."""

    __module__ = "fp8mm"
