/* SPDX-License-Identifier: GPL-2.0 OR MIT */
#ifndef USTACK_KERNEL_H
#define USTACK_KERNEL_H

/* The fields that the programs read. libbpf finds them in the running kernel. */
#include <stdbool.h>
#include <linux/types.h>

/* These would give wrong answers: see kernel_types.rs. */
#undef bpf_core_cast
#undef bpf_core_type_id_kernel
#undef bpf_core_enum_value

#define VM_EXEC		0x4
#define FMODE_BACKING	(1 << 24)
#define I_CTIME_QUERIED	(1U << 31)
#define PF_EXITING	0x00000004
#define PF_KTHREAD	0x00200000
#define PF_USER_WORKER	0x00004000
#define TASK_RUNNING	0
#define TASK_STOPPED	0x4
#define TASK_TRACED	0x8
#define TASK_DEAD	0x80
#define TASK_NOLOAD	0x400
#define TASK_FROZEN	0x8000

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct upid {
	int nr;
	struct pid_namespace *ns;
};

struct pid {
	unsigned int level;
	struct upid numbers[];
};

struct kernfs_node {
	const char *name;
	__u64 id;
};

struct cgroup_subsys_state {
	struct cgroup *cgroup;
	struct cgroup_subsys_state *parent;
};

struct cgroup {
	struct cgroup_subsys_state self;
	struct kernfs_node *kn;
};

struct css_set {
	struct cgroup *dfl_cgrp;
};

struct list_head {
	struct list_head *next;
};

struct perf_event_attr {
	__u64 config1;
	__u64 config2;
};

struct trace_event_call {
	int perf_refcount;
};

struct perf_event {
	struct trace_event_call *tp_event;
	struct list_head event_entry;
	struct perf_event_attr attr;
};

struct perf_event_context {
	struct list_head event_list;
};

struct trace_uprobe {
	unsigned long offset;
};

struct uprobe_dispatch_data {
	struct trace_uprobe *tu;
};

struct return_instance {
	unsigned long stack;
	unsigned long orig_ret_vaddr;
	struct return_instance *next;
};

struct uprobe_task {
	struct return_instance *return_instances;
	unsigned long vaddr;
};

struct sched_entity {
	__u64 sum_exec_runtime;
};

struct signal_struct {
	int nr_threads;
};

struct thread_struct {
	unsigned long fsbase;	/* x86-64 only */
};

struct task_struct {
	unsigned int __state;
	unsigned int flags;
	int on_rq;
	int pid;
	int tgid;
	struct task_struct *real_parent;
	struct task_struct *group_leader;
	struct pid *thread_pid;
	struct mm_struct *mm;
	struct signal_struct *signal;
	struct fs_struct *fs;
	struct files_struct *files;
	struct css_set *cgroups;
	__u64 self_exec_id;
	__u64 start_time;
	char comm[16];
	struct mutex *blocked_on;
	unsigned long blocker;
	unsigned int frozen:1;
	unsigned int in_execve:1;
	struct sched_entity se;
	struct perf_event_context *perf_event_ctxp;
	struct uprobe_task *utask;
	struct thread_struct thread;
};

struct qstr {
	const unsigned char *name;
};

struct dentry {
	struct dentry *d_parent;
	struct qstr d_name;
	struct inode *d_inode;
};

struct path {
	struct vfsmount *mnt;
	struct dentry *dentry;
};

struct fs_struct {
	struct path root;
};

struct gendisk {
	__u64 diskseq;
};

struct block_device {
	struct gendisk *bd_disk;
};

struct backing_dev_info {
	__u64 id;
};

struct super_block {
	__u32 s_dev;
	struct block_device *s_bdev;
	struct backing_dev_info *s_bdi;
};

struct inode {
	struct super_block *i_sb;
	__u64 i_ino;
	__s64 i_size;
	__s64 i_mtime_sec;
	__s64 i_ctime_sec;
	__u32 i_mtime_nsec;
	__u32 i_ctime_nsec;
	__u32 i_generation;
};

struct file {
	unsigned int f_mode;
	struct path f_path;
	void *private_data;
};

struct fdtable {
	struct file **fd;
};

struct files_struct {
	struct fdtable *fdt;
};

struct backing_file {
	struct path user_path;
};

struct mm_struct {
	struct file *exe_file;
	unsigned long exec_vm;
	unsigned long start_stack;
};

struct vm_area_struct {
	struct mm_struct *vm_mm;
	unsigned long vm_start;
	unsigned long vm_end;
	unsigned long vm_flags;
	unsigned long vm_pgoff;
	struct file *vm_file;
	void *vm_private_data;
};

struct vm_special_mapping {
	const char *name;
};

struct bpf_map {
	__u32 id;
};

struct bpf_iter_meta {
	struct seq_file *seq;
};

struct bpf_iter__task {
	struct bpf_iter_meta *meta;
	struct task_struct *task;
};

#pragma clang attribute pop

#endif /* USTACK_KERNEL_H */
