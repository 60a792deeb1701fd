/* SPDX-License-Identifier: GPL-2.0 OR MIT */
#ifndef USTACK_PYTHON_CODE_H
#define USTACK_PYTHON_CODE_H

/*
 * Code objects. Each is sent when it is first seen, since its process may be gone
 * before the tool could read it. code.rs decodes the record.
 */
#include <script.h>

#include "wire.h"

#define HASHED_WORDS	16

struct python_routine {
	struct routine		routine;
	struct python_texts	texts;
	__u8			data[2 * MAX_STRING + MAX_LINE_TABLE];
};

struct python_code {
	__u8			object[256];
	__u64			hashed[HASHED_WORDS];
	struct python_routine	record;
};

__noinline int python_find_string(struct python_text *text __arg_nonnull, __u64 object,
				  struct python_layout *layout __arg_nonnull)
{
	const __u32 compact = 1 << 5, ascii = 1 << 6;
	__u64 head[STRING_STATE / 8 + 1], length, state;

	if (!read_user(head, sizeof(head), object))
		return false;
	length = head[OBJECT_SIZE / 8];
	state = head[STRING_STATE / 8];

	text->width = (state >> 2) & 7;
	text->size = length > MAX_STRING ? MAX_STRING : length;
	text->size *= text->width;
	if (text->size > MAX_STRING)
		text->size = MAX_STRING;
	if (!(state & compact))
		text->address = user_word(object + layout->compact_data);
	else
		text->address = object + (state & ascii ? layout->ascii_data : layout->compact_data);
	return text->width == 1 || text->width == 2 || text->width == 4;
}

/* Finds the name, the file and the line table of the object that was copied. */
static __always_inline int python_find_texts(struct python_code *code, struct python_layout *layout)
{
	struct python_routine *record = &code->record;
	__u64 lines = FIELD(__u64, code->object, layout->code_lines);
	__u64 size = user_word(lines + OBJECT_SIZE);

	record->texts.lines.address = lines + BYTES_DATA;
	record->texts.lines.size = size > MAX_LINE_TABLE ? MAX_LINE_TABLE : size;
	return python_find_string(&record->texts.name, FIELD(__u64, code->object, layout->code_name),
				  layout) &&
	       python_find_string(&record->texts.file, FIELD(__u64, code->object, layout->code_file),
				  layout);
}

/* Names and paths that are made in a loop differ near their ends. */
__noinline __u64 python_hash_end(struct python_code *code __arg_nonnull,
				 struct python_text *text __arg_nonnull, __u64 hash)
{
	__u64 size = text->size;

	if (size > sizeof(code->hashed))
		size = sizeof(code->hashed);
	__builtin_memset(code->hashed, 0, sizeof(code->hashed));
	bpf_probe_read_user(code->hashed, size, (void *)(text->address + text->size - size));
	for (int i = 0; i < HASHED_WORDS; i++)
		hash = mix(hash, code->hashed[i]);
	return mix(hash, text->size);
}

/*
 * A code object that is freed is often followed by another at the same address,
 * with its strings at the same addresses too. From 3.12 each has a number of its
 * own. Without that, only the contents tell them apart.
 */
static __always_inline __u64 python_code_id(struct python_code *code, struct python_layout *layout,
					    __u64 id)
{
	__u32 version = layout->code_version ? FIELD(__u32, code->object, layout->code_version) : 0;

	id = mix(id, FIELD(__u64, code->object, OBJECT_TYPE));
	id = mix(id, FIELD(__u64, code->object, layout->code_name));
	id = mix(id, FIELD(__u64, code->object, layout->code_file));
	id = mix(id, FIELD(__u32, code->object, layout->code_first_line));
	if (version)
		return mix(id, version);

	if (!python_find_texts(code, layout))
		return 0;
	id = python_hash_end(code, &code->record.texts.name, id);
	id = python_hash_end(code, &code->record.texts.file, id);
	return python_hash_end(code, &code->record.texts.lines, id);
}

/* Only the type of code objects has these two sizes. Its name may not be in memory. */
static __always_inline bool python_is_code(struct python_code *code, struct python_layout *layout)
{
	__u64 sizes[2];

	read_user(sizes, sizeof(sizes), FIELD(__u64, code->object, OBJECT_TYPE) + TYPE_SIZES);
	return sizes[0] == layout->code_bytecode && sizes[1] == 2;
}

__noinline int python_send_code(struct python_code *code __arg_nonnull,
				struct python_layout *layout __arg_nonnull, __u64 id)
{
	struct python_routine *record = &code->record;
	__u64 name, file, lines;
	bool has_lines;

	if (!python_is_code(code, layout) || !python_find_texts(code, layout))
		return false;
	name = record->texts.name.size;
	file = record->texts.file.size;
	lines = record->texts.lines.size;
	if (name > MAX_STRING || file > MAX_STRING || lines > MAX_LINE_TABLE)
		return false;
	if (!read_user(record->data, name, record->texts.name.address) ||
	    !read_user(record->data + name, file, record->texts.file.address))
		return false;
	has_lines = read_user(record->data + name + file, lines, record->texts.lines.address) && lines;
	if (!has_lines)
		record->texts.lines.size = lines = 0;

	record->routine.id = id;
	record->texts.first_line = FIELD(__u32, code->object, layout->code_first_line);
	send_routine(&record->routine, offsetof(struct python_routine, data) + name + file + lines,
		     has_lines);
	return true;
}

/* Copies the code object at @address, and sends it if it is new. Returns its ID, or 0. */
__noinline __u64 python_read_code(struct python_code *code __arg_nonnull,
				  struct python_layout *layout __arg_nonnull, __u64 address,
				  __u64 salt)
{
	__u64 id;

	if (!read_user(code->object, CODE_BYTES, address))
		return 0;
	id = python_code_id(code, layout, mix(salt, address));
	return id && (is_sent(id) || python_send_code(code, layout, id)) ? id : 0;
}

#endif /* USTACK_PYTHON_CODE_H */
