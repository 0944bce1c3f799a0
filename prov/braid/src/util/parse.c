/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Reads numbers with units, and switches. */
#include "util/parse.h"

#include <ctype.h>

#define LONGEST_VALUE 64

struct unit {
	const char *names; /* parted by spaces */
	uint64_t factor;
};

bool braid_is_blank(const char *text)
{
	return !text || !text[strspn(text, BRAID_SPACES)];
}

bool braid_trim(char *to, size_t size, const char *text)
{
	size_t len;

	text += strspn(text, BRAID_SPACES);
	for (len = strlen(text); len && strchr(BRAID_SPACES, text[len - 1]);)
		len--;
	snprintf(to, size, "%.*s", (int)braid_min(len, size - 1), text);
	return len < size;
}

static bool is_one_of(const char *word, const char *names)
{
	while (*names) {
		size_t len = strcspn(names, " ");

		if (len == strlen(word) && !strncasecmp(word, names, len))
			return true;
		names += len + (names[len] != '\0');
	}
	return false;
}

/* `units` ends with a factor of 0, which is also the answer for no unit. */
static uint64_t factor_of(const char *word, const struct unit *units)
{
	while (units->factor && !is_one_of(word, units->names))
		units++;
	return units->factor;
}

/*
 * A fraction needs a unit and is rounded down.  "1.000" is refused, because it
 * is a thousand in much of the world.
 */
static bool parse_number(const char *text, const struct unit *units,
			 size_t *value)
{
	uint64_t whole, part = 0, scale = 1, factor = 1;
	char copy[LONGEST_VALUE], *end;
	bool hex;

	if (!braid_trim(copy, sizeof(copy), text) ||
	    !isdigit((unsigned char)*copy))
		return false;
	hex = !strncasecmp(copy, "0x", 2);
	errno = 0;
	whole = strtoull(copy, &end, hex ? 16 : 10);
	if (errno || (hex && *end))
		return false;
	if (*end == '.')
		for (end++; isdigit((unsigned char)*end) && scale < 1000000;
		     scale *= 10)
			part = part * 10 + (uint64_t)(*end++ - '0');
	if (*end)
		factor = factor_of(end + strspn(end, BRAID_SPACES), units);
	if (!factor || (scale == 1000 && whole) || (scale > 1 && factor == 1))
		return false;
	return !__builtin_mul_overflow(whole, factor, &whole) &&
	       !__builtin_add_overflow(whole, part * factor / scale, value);
}

bool braid_parse_count(const char *text, size_t *value)
{
	static const struct unit units[] = {
		{ "k", 1 << 10 },
		{ "m", 1 << 20 },
		{ "g", 1 << 30 },
		{ 0 },
	};

	return parse_number(text, units, value);
}

bool braid_parse_size(const char *text, size_t *value)
{
	static const struct unit units[] = {
		{ "b byte bytes", 1 },	       { "k kb ki kib", 1 << 10 },
		{ "m mb mi mib", 1 << 20 },    { "g gb gi gib", 1 << 30 },
		{ "t tb ti tib", 1ULL << 40 }, { 0 },
	};

	return parse_number(text, units, value);
}

/* K and a capital M are the first release's powers of 1024. */
bool braid_parse_ms(const char *text, size_t *value)
{
	static const struct unit units[] = {
		{ "ms msec", 1 },
		{ "s sec secs second seconds", 1000 },
		{ "min mins minute minutes", 60000 },
		{ "h hour hours", 3600000 },
		{ 0 },
	};

	return parse_number(text, units, value) ||
	       (!strchr(text, 'm') && braid_parse_count(text, value));
}

bool braid_parse_switch(const char *text, size_t *value)
{
	char word[LONGEST_VALUE];

	if (!braid_trim(word, sizeof(word), text))
		return false;
	*value = is_one_of(word, "y yes on true enable enabled");
	return *value || is_one_of(word, "n no off false disable disabled") ||
	       braid_parse_count(word, value);
}
