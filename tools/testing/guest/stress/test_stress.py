# SPDX-License-Identifier: GPL-2.0
"""Load, short for make test and long for make stress. The cases are in the C files here."""

import support
from tracer.cases import Cases


class Cache(Cases, program="stress/cache"):
    pass


@support.debug_only
class Allocations(Cases, program="stress/allocations"):
    pass


class Reload(Cases, program="stress/reload"):
    pass


class Sleepers(Cases, program="stress/sleepers"):
    pass


class Storm(Cases, program="stress/storm"):
    pass
