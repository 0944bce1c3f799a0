/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Turns the provider's own remarks on its variables into findings. */
#include "doctor.h"

#include "device/select.h"
#include "words.h"

struct reviewer {
	struct braid_review review;
	struct doctor_report *report;
};

static struct doctor_report *report_of(const struct braid_review *review)
{
	return container_of(review, struct reviewer, review)->report;
}

static char *unset(const char *variable)
{
	return doctor_format("unset %s", doctor_quote(variable).s);
}

static void note_fatal(const struct braid_review *review, const char *variable,
		       const char *text)
{
	struct doctor_report *report = report_of(review);

	doctor_problem(report, "provider-offers-nothing",
		       doctor_format("%s", text), unset(variable));
}

static void note_doubt(const struct braid_review *review, const char *variable,
		       const char *text)
{
	struct doctor_report *report = report_of(review);

	doctor_warning(report, "doubtful-setting", doctor_format("%s", text),
		       unset(variable));
}

void doctor_check_settings(struct doctor_report *report)
{
	const struct reviewer fatal = { { note_fatal }, report };
	const struct reviewer doubt = { { note_doubt }, report };

	braid_params_check(&fatal.review);
	braid_params_review_provider(&fatal.review);
	braid_params_review(&doubt.review);
	braid_params_review_verbs(&doubt.review);
	braid_select_review(&report->scan, &doubt.review);
}
