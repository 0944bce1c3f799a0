/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The one table of causes and their texts. */
#include "util/error.h"

#include <fcntl.h>
#include <stdarg.h>
#include <sys/resource.h>

/* Opening a device takes two, and reads sysfs with more. */
#define DESCRIPTORS_AT_ONCE 4

static const char *const cause_texts[] = {
	[FI_BRAID_CAUSE_NONE] = "no further detail",
	[FI_BRAID_CAUSE_TEXT] =
		"the detail was in err_data, which was not given",
	[FI_BRAID_CAUSE_REJECTED] = "the peer rejected the connection",
	[FI_BRAID_CAUSE_NO_LISTENER] =
		"no braid endpoint listens at that address and port",
	[FI_BRAID_CAUSE_UNKNOWN_SOURCE] =
		"the sender is not in the address vector",
	[FI_BRAID_CAUSE_CANCELED] = "canceled by fi_cancel",
	[FI_BRAID_CAUSE_TRUNCATED] =
		"the message is longer than the receive buffer",
	[FI_BRAID_CAUSE_NO_MATCH] = "no matching message has arrived",
	[FI_BRAID_CAUSE_OUTCOME_UNKNOWN] =
		"a lane was lost, and it is unknown whether the peer has carried the operation out; the connection goes on",
	[FI_BRAID_CAUSE_RESULT_LOST] =
		"the peer has carried the atomic out, but its result was lost with a lane; the connection goes on",
};

void braid_error_format(struct braid_error *error, int code, const char *fmt,
			...)
{
	va_list args;

	va_start(args, fmt);
	vsnprintf(error->data, sizeof(error->data), fmt, args);
	va_end(args);
	error->code = -braid_negate(code);
	error->cause = FI_BRAID_CAUSE_TEXT;
	error->size = strlen(error->data) + 1;
}

void braid_error_cause(struct braid_error *error, int code,
		       enum fi_braid_cause cause, const void *data, size_t size)
{
	error->code = code;
	error->cause = cause;
	error->size = braid_min(size, sizeof(error->data));
	if (size)
		memcpy(error->data, data, error->size);
}

int braid_error_check_descriptors(struct braid_error *error)
{
	int fds[DESCRIPTORS_AT_ONCE], code = 0;
	struct rlimit limit = { 0 };
	size_t count = 0;

	while (count < count_of(fds) && !code) {
		fds[count] = open("/", O_PATH | O_CLOEXEC);
		if (fds[count] >= 0)
			count++;
		else
			code = errno;
	}
	while (count)
		close(fds[--count]);

	getrlimit(RLIMIT_NOFILE, &limit);
	if (code == EMFILE || code == ENFILE)
		braid_error_format(
			error, code,
			"out of file descriptors: %s; the process's limit (RLIMIT_NOFILE, ulimit -n) is %llu",
			fi_strerror(code), (unsigned long long)limit.rlim_cur);
	return braid_negate(error->code);
}

const char *braid_error_text(const struct braid_error *error)
{
	return braid_strerror((int)error->cause, error->data, NULL, 0);
}

const char *braid_strerror(int cause, const void *data, char *buf, size_t len)
{
	const char *text = "not a braid error code";

	if (cause == FI_BRAID_CAUSE_TEXT && data)
		text = data;
	else if (cause >= 0 && (size_t)cause < count_of(cause_texts))
		text = cause_texts[cause];
	if (!buf || !len)
		return text;
	if (buf != text)
		snprintf(buf, len, "%s", text);
	return buf;
}

void braid_error_export(struct braid_error *error, uint32_t api_version,
			void **data, size_t *size)
{
	bool has_size = FI_VERSION_GE(api_version, FI_VERSION(1, 5));

	/* An entry that is used again still holds the last buffer of ours. */
	if (!has_size || !*size || !*data || *data == error->data) {
		*data = error->size ? error->data : NULL;
		if (has_size)
			*size = error->size;
		return;
	}
	*size = braid_min(*size, error->size);
	memcpy(*data, error->data, *size);
	if (error->cause == FI_BRAID_CAUSE_TEXT)
		((char *)*data)[*size - 1] = '\0';
}
