/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Takes a cell's name apart. */
#include "cell.h"

#include "../common/harness.h"

static bool take_suffix(char *text, const char *suffix)
{
	size_t len = strlen(text), cut = strlen(suffix);

	if (len <= cut || strcmp(text + len - cut, suffix) != 0)
		return false;
	text[len - cut] = '\0';
	return true;
}

struct cell cell_parse(const char *name)
{
	struct cell cell = { .name = name };
	char unit[3] = "";

	if (sscanf(name, "%31[^/]/%31[^/]/%zu%2s", cell.client, cell.form,
		   &cell.number, unit) < 3 ||
	    !cell.number)
		FAIL("%s is not CLIENT/FORM/NUMBER", name);
	if (!strcmp(unit, "K"))
		cell.number <<= 10;
	else if (!strcmp(unit, "M"))
		cell.number <<= 20;
	else if (*unit)
		FAIL("%s has an unknown unit", name);
	cell.safe = take_suffix(cell.client, "-safe");
	cell.gpu = take_suffix(cell.client, "-gpu");
	cell.registered = cell.gpu || take_suffix(cell.client, "-mr");
	cell.shared = take_suffix(cell.client, "-shared");
	cell.unexpected = take_suffix(cell.form, "-unexpected");
	return cell;
}
