/* SPDX-License-Identifier: GPL-2.0 OR MIT */
#ifndef USTACK_JAVA_CODE_CACHE_H
#define USTACK_JAVA_CODE_CACHE_H

/* From an address to the CodeBlob around it, as in code_cache.rs. */
#include <script.h>

#include "wire.h"

#define BLOB_BYTES	96

struct java_heap {
	__u64	low;
	__u64	high;
	__u64	segments;
	__u64	shift;
};

struct java_cache {
	struct java_layout	layout;
	__u64			low;
	__u64			high;
	__u64			interpreter;
	__u64			interpreter_size;
	__u64			entry_return;
	struct java_heap	heaps[MAX_HEAPS];
	__u64			blob;		/* the last that was found */
	__u8			header[512];	/* a copy of its beginning */
};

#define BLOB(type, cache, field)	FIELD(type, (cache)->header, (cache)->layout.field)

static __always_inline bool java_is_code(struct java_cache *cache, __u64 address)
{
	return address >= cache->low && address < cache->high;
}

static __always_inline bool java_is_interpreter(struct java_cache *cache, __u64 address)
{
	return address - cache->interpreter < cache->interpreter_size;
}

static __always_inline bool java_is_nmethod(struct java_cache *cache)
{
	return BLOB(__u32, cache, blob_header_size) == cache->layout.nmethod_size;
}

static __always_inline bool java_is_in_blob(struct java_cache *cache, __u64 address)
{
	return address >= BLOB(__u64, cache, blob_code_begin) &&
	       address <= BLOB(__u64, cache, blob_code_end);
}

/* Reads the rest of @cache, once its bounds have shown that it is needed. */
__noinline int java_open_cache(struct java_cache *cache __arg_nonnull, __u64 bias)
{
	struct java_layout *layout = &cache->layout;
	__u64 queue = user_word(bias + layout->interpreter);
	__u64 array = user_word(bias + layout->heaps);
	__u64 data = user_word(array + layout->array_data);
	__u32 nr = user_word(array + layout->array_length);

	cache->interpreter = user_word(queue + layout->queue_buffer);
	cache->interpreter_size = (__u32)user_word(queue + layout->queue_limit);
	cache->entry_return = user_word(bias + layout->entry_return);
	for (int i = 0; i < MAX_HEAPS; i++) {
		__u64 heap = user_word(data + i * sizeof(heap));

		cache->heaps[i].low = user_word(heap + layout->heap_memory + layout->space_low);
		cache->heaps[i].high = user_word(heap + layout->heap_memory + layout->space_high);
		cache->heaps[i].segments = user_word(heap + layout->heap_segments + layout->space_low);
		cache->heaps[i].shift = user_word(heap + layout->heap_shift) & 31;
		if (i >= nr)
			cache->heaps[i].high = 0;
	}
	return 0;
}

/* A byte for each segment of a heap tells how far to go back towards its block's first. */
__noinline __u64 java_find_block(struct java_heap *heap __arg_nonnull, __u64 address)
{
	__u64 segment = (address - heap->low) >> heap->shift;
	int hop;

	bpf_for(hop, 0, MAX_HOPS) {
		__u8 back;

		if (!read_user(&back, sizeof(back), heap->segments + segment) || back == FREE_SEGMENT)
			break;
		if (!back)
			return heap->low + (segment << heap->shift);
		segment -= back;
	}
	return 0;
}

__noinline int java_find_blob(struct java_cache *cache __arg_nonnull, __u64 address)
{
	__u64 block = 0, size = cache->layout.nmethod_size;

	for (int i = 0; i < MAX_HEAPS; i++) {
		if (address >= cache->heaps[i].low && address < cache->heaps[i].high)
			block = java_find_block(&cache->heaps[i], address);
	}
	if (!block || !(__u8)user_word(block + cache->layout.block_used))
		return false;
	cache->blob = block + cache->layout.block_size;

	/* Another kind of blob has a shorter header, and its heap may end soon after that. */
	if (size > sizeof(cache->header) || (!read_user(cache->header, size, cache->blob) &&
					     !read_user(cache->header, BLOB_BYTES, cache->blob)))
		return false;
	return java_is_in_blob(cache, address);
}

#endif /* USTACK_JAVA_CODE_CACHE_H */
