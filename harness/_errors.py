"""The exceptions.

HarnessError
├── UsageError      a wrong option, argument or setting
├── CassetteError   a file that cannot be read or written
└── Mismatch        the app did something that the recording, the script or the service's rules do not allow
"""


class HarnessError(Exception):
    """Base class of everything that the harness raises."""


class UsageError(HarnessError):
    """An option, argument or setting is wrong or missing."""


class CassetteError(HarnessError):
    """A cassette cannot be read or written."""


class Mismatch(HarnessError):
    """The app's behaviour fails the test."""
