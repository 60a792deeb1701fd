# SPDX-License-Identifier: GPL-2.0
"""BPF programs of each type. The cases are in kfuncs.c."""

import unittest

import support
from tracer.cases import Cases

needs_sleepable_fentry = unittest.skipIf(
    support.KERNEL == "vanilla", "Linux 7.0 needs FUNCTION_ERROR_INJECTION for sleepable fentry"
)


@support.shared
class Kfuncs(Cases, program="bpf/kfuncs"):
    @needs_sleepable_fentry
    def test_sleepable_programs_walk_at_once(self):
        self.run_case()

    @needs_sleepable_fentry
    def test_bad_walks_are_refused(self):
        self.run_case()

    @support.debian_only
    def test_a_sleepable_hook_walks_under_its_tasks_own_mmap_lock(self):
        self.run_case()

    @support.no_deferred_only
    def test_without_deferred_requests_a_program_gets_zero(self):
        self.run_case()

    @support.alone
    def test_a_loaded_program_keeps_the_module_in(self):
        self.run_case()

    @support.alone
    def test_evicted_tables_are_faulted_in(self):
        self.run_case()

    @support.alone
    def test_a_walk_that_may_not_wait_ends_at_evicted_tables(self):
        self.run_case()


@support.stock_only
class Helpers(Cases, program="bpf/helpers"):
    pass


@support.shared
class StackIds(Cases, program="bpf/stackid"):
    pass
