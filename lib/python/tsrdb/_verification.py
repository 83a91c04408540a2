"""What readers take as `verify`."""

from typing import Literal

# "once" relies on a recent check of the same files by any process of this user on this host, and records its own.
Verify = bool | Literal["once"]
