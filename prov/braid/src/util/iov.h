/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Copies between an I/O vector and a flat buffer. */
#ifndef BRAID_UTIL_IOV_H
#define BRAID_UTIL_IOV_H

#include "util/base.h"

#include <sys/uio.h>

/* SIZE_MAX if the sum overflows. */
static inline size_t braid_iov_len(const struct iovec *iov, size_t count)
{
	size_t len = 0;

	if (braid_likely(count == 1))
		return iov->iov_len;
	for (size_t i = 0; i < count; i++)
		if (__builtin_add_overflow(len, iov[i].iov_len, &len))
			return SIZE_MAX;
	return len;
}

/* Copies the elements that have a buffer and a length; says how many. */
static inline size_t braid_iov_keep(struct iovec *to, const struct iovec *from,
				    size_t count)
{
	size_t kept = 0;

	for (size_t i = 0; i < count; i++)
		if (from[i].iov_base && from[i].iov_len)
			to[kept++] = from[i];
	return kept;
}

/* Up to this length, braid_copy_small() beats a call of memcpy(). */
#define BRAID_SMALL_COPY 64

static BRAID_INLINE void braid_copy_ends(char *to, const char *from, size_t len,
					 size_t width)
{
	memcpy(to, from, width);
	memcpy(to + len - width, from + len - width, width);
}

static BRAID_INLINE void braid_copy_small(void *to, const void *from,
					  size_t len)
{
	if (braid_likely(len - 8 <= 8)) {
		braid_copy_ends(to, from, len, 8);
	} else if (len > 32) {
		braid_copy_ends(to, from, len, 32);
	} else if (len > 16) {
		braid_copy_ends(to, from, len, 16);
	} else if (len >= 4) {
		braid_copy_ends(to, from, len, 4);
	} else if (len) {
		braid_copy_ends(to, from, len, 1);
		((char *)to)[len / 2] = ((const char *)from)[len / 2];
	}
}

/* memcpy(), with no call for a small message.  An empty one may be NULL. */
static BRAID_INLINE void braid_copy(void *to, const void *from, size_t len)
{
	if (len <= BRAID_SMALL_COPY)
		braid_copy_small(to, from, len);
	else
		memcpy(to, from, len);
}

/*
 * For memory that a program may be watching.  memcpy() can store a word twice,
 * and so undo what the program wrote on seeing the first store.
 */
static inline void braid_place(void *to, const void *from, size_t len)
{
	if (len == 8)
		memcpy(to, from, 8);
	else if (len == 4)
		memcpy(to, from, 4);
	else if (len == 2)
		memcpy(to, from, 2);
	else if (len == 1)
		memcpy(to, from, 1);
	else if (len == 16)
		memcpy(to, from, 16);
	else if (len)
		memcpy(to, from, len);
}

/* Moves up to `len` bytes, from `offset` into the vector on; says how many. */
static inline size_t braid_iov_copy(const struct iovec *iov, size_t count,
				    size_t offset, void *flat, size_t len,
				    bool into_iov)
{
	size_t done = 0;

	for (size_t i = 0; i < count && done < len; i++) {
		char *part;
		size_t size;

		if (offset >= iov[i].iov_len) {
			offset -= iov[i].iov_len;
			continue;
		}
		part = (char *)iov[i].iov_base + offset;
		size = braid_min(iov[i].iov_len - offset, len - done);
		if (into_iov)
			memcpy(part, (char *)flat + done, size);
		else
			memcpy((char *)flat + done, part, size);
		done += size;
		offset = 0;
	}
	return done;
}

static inline size_t braid_iov_gather(void *to, const struct iovec *iov,
				      size_t count, size_t offset, size_t len)
{
	return braid_iov_copy(iov, count, offset, to, len, false);
}

static inline size_t braid_iov_scatter(const struct iovec *iov, size_t count,
				       size_t offset, const void *from,
				       size_t len)
{
	return braid_iov_copy(iov, count, offset, (void *)from, len, true);
}

#endif
