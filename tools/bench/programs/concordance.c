// SPDX-License-Identifier: GPL-2.0
/*
 * concordance FILE...
 *
 * Prints each word of the files, commonest first, with the lines that have it.
 * It is linked statically with musl, which does most of its work: stdio,
 * regular expressions, a search tree, sorting, formatting and allocation.
 */
#define _GNU_SOURCE
#include <err.h>
#include <regex.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct word {
	char *text, **places;
	size_t count;
};

static struct word **words;
static size_t nr_words;
static void *tree;

static void *checked(void *memory)
{
	if (!memory)
		err(1, "no memory");
	return memory;
}

static int by_text(const void *a, const void *b)
{
	return strcasecmp(((const struct word *)a)->text, ((const struct word *)b)->text);
}

static int by_count(const void *a, const void *b)
{
	const struct word *left = *(struct word **)a, *right = *(struct word **)b;

	if (left->count == right->count)
		return by_text(left, right);
	return left->count < right->count ? 1 : -1;
}

/* Takes @text over. */
static struct word *intern(char *text)
{
	struct word key = { .text = text }, **known = tfind(&key, &tree, by_text), *word;

	if (known) {
		free(text);
		return *known;
	}
	word = checked(malloc(sizeof(*word)));
	*word = key;
	checked(tsearch(word, &tree, by_text));
	words = checked(reallocarray(words, nr_words + 1, sizeof(*words)));
	words[nr_words++] = word;
	return word;
}

static void add_place(struct word *word, const char *path, int line)
{
	word->places = checked(reallocarray(word->places, word->count + 1, sizeof(char *)));
	if (asprintf(&word->places[word->count++], "%s:%d", path, line) < 0)
		err(1, "no memory");
}

static void read_file(const char *path, const regex_t *pattern)
{
	FILE *file = fopen(path, "r");
	char *line = NULL;
	size_t room = 0;
	regmatch_t match;

	if (!file)
		err(1, "%s", path);
	for (int number = 1; getline(&line, &room, file) >= 0; number++) {
		for (char *at = line; !regexec(pattern, at, 1, &match, 0); at += match.rm_eo) {
			char *text = checked(strndup(at + match.rm_so, match.rm_eo - match.rm_so));

			add_place(intern(text), path, number);
		}
	}
	free(line);
	fclose(file);
}

int main(int argc, char **argv)
{
	regex_t pattern;

	if (regcomp(&pattern, "[[:alpha:]_][[:alnum:]_]+", REG_EXTENDED))
		errx(1, "bad pattern");
	for (int i = 1; i < argc; i++)
		read_file(argv[i], &pattern);

	qsort(words, nr_words, sizeof(*words), by_count);
	for (size_t i = 0; i < nr_words; i++) {
		printf("%-24s %6zu", words[i]->text, words[i]->count);
		for (size_t j = 0; j < words[i]->count; j++)
			printf(" %s", words[i]->places[j]);
		putchar('\n');
	}
	return 0;
}
