#!/usr/bin/env python3
"""Becomes the tsrdb command, which is a C program inside the package. Importing the package would only slow it down."""

import os
import signal
import sys
from importlib.util import find_spec

package = find_spec("tsrdb")
for directory in (package and package.submodule_search_locations) or []:
    command = os.path.join(directory, "_bin", "tsrdb")
    if os.path.exists(command):
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, which the command would inherit.
            signal.signal(number, signal.SIG_DFL)
        os.execv(command, ["tsrdb", *sys.argv[1:]])
sys.exit("tsrdb: the command is missing from the tsrdb package that Python finds; check PYTHONPATH, or reinstall it")
