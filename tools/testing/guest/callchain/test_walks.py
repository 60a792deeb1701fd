# SPDX-License-Identifier: GPL-2.0
"""Walks that cannot wait, and the tables for them. The cases are in the C files here."""

import support
from tracer.cases import Cases


class Walks(Cases, program="callchain/walks"):
    pass


@support.stock_only
class Early(Cases, program="callchain/early"):
    pass


@support.stock_only
class Ready(Cases, program="callchain/ready"):
    pass


class Probed(Cases, program="callchain/probed"):
    pass


class StackRoom(Cases, program="callchain/stack_room"):
    @support.x86_only
    @support.stock_only
    def test_a_stack_is_whole_as_deep_in_an_nmi_as_pebs_goes(self):
        self.run_case()


class Storm(Cases, program="callchain/storm"):
    pass
