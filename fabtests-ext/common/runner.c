/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Runs each case in a child process, and the shell commands that it asks for.
 */
#include "harness.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <spawn.h>
#include <stdarg.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define PROGRAM_SECONDS 180
#define UNDO_SECONDS 5
#define COMMAND_SIZE 512
#define UNDO_COMMANDS 8

/* Shared with the child, so that a crash cannot leave the network changed. */
static struct {
	size_t count;
	char command[UNDO_COMMANDS][COMMAND_SIZE];
} * undo;

static int wait_for(pid_t child)
{
	int status;

	CHECK_EQ(waitpid(child, &status, 0), child);
	return status;
}

static int shell(char *command, int output)
{
	char *argv[] = { "sh", "-ec", command, NULL };
	posix_spawn_file_actions_t actions;
	pid_t child;

	CHECK_OK(posix_spawn_file_actions_init(&actions));
	CHECK_OK(posix_spawn_file_actions_adddup2(&actions, output,
						  STDOUT_FILENO));
	CHECK_OK(posix_spawnp(&child, "sh", &actions, NULL, argv, environ));
	posix_spawn_file_actions_destroy(&actions);
	return wait_for(child);
}

long fx_sh(const char *format, ...)
{
	int output = memfd_create("output", MFD_CLOEXEC);
	char command[COMMAND_SIZE], number[32] = "";
	va_list args;

	va_start(args, format);
	CHECK(vsnprintf(command, COMMAND_SIZE, format, args) < COMMAND_SIZE);
	va_end(args);
	CHECK(output >= 0);
	if (shell(command, output))
		FAIL("the command failed: %s", command);
	CHECK(pread(output, number, sizeof(number) - 1, 0) >= 0);
	close(output);
	return strtol(number, NULL, 0);
}

void fx_undo(const char *format, ...)
{
	va_list args;

	CHECK(undo->count < UNDO_COMMANDS);
	va_start(args, format);
	CHECK(vsnprintf(undo->command[undo->count], COMMAND_SIZE, format,
			args) < COMMAND_SIZE);
	va_end(args);
	undo->count++;
}

static void show_log(int log)
{
	char text[4096];
	ssize_t len;

	lseek(log, 0, SEEK_SET);
	while ((len = read(log, text, sizeof(text))) > 0)
		fwrite(text, 1, len, stdout);
}

/* Returns the case's exit status. */
static int run_case(const struct fx_case *test)
{
	int log = memfd_create("log", MFD_CLOEXEC);
	pid_t child;
	int status;

	CHECK(log >= 0);
	child = fork();
	CHECK(child >= 0);
	if (!child) {
		CHECK_EQ(dup2(log, STDERR_FILENO), STDERR_FILENO);
		alarm(fx_env_number("BRAID_CASE_TIMEOUT", PROGRAM_SECONDS) -
		      UNDO_SECONDS);
		test->run();
		exit(EXIT_SUCCESS);
	}
	status = wait_for(child);
	if (WIFSIGNALED(status))
		printf("killed: %s\n", strsignal(WTERMSIG(status)));
	status = WIFEXITED(status) ? WEXITSTATUS(status) : EXIT_FAILURE;

	while (undo->count)
		if (shell(undo->command[--undo->count], log))
			status = EXIT_FAILURE;
	if (status && status != FX_EXIT_SKIP)
		show_log(log);
	close(log);
	return status;
}

static bool selected(const char *name, int argc, char **argv)
{
	for (int i = 1; i < argc; i++)
		if (!fnmatch(argv[i], name, 0))
			return true;
	return argc == 1;
}

static int usage(const char *program, const struct fx_case *cases, size_t count)
{
	printf("usage: %s [PATTERN...]\nRuns the matching cases of:\n",
	       program);
	for (size_t i = 0; i < count; i++)
		printf("  %s\n", cases[i].name);
	return 2;
}

int fx_main(int argc, char **argv, const struct fx_case *cases, size_t count)
{
	size_t passed = 0, failed = 0, skipped = 0;

	setvbuf(stdout, NULL, _IOLBF, 0);
	CHECK_OK(setenv("FI_LOG_LEVEL", "warn", 0));
	undo = mmap(NULL, sizeof(*undo), PROT_READ | PROT_WRITE,
		    MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	CHECK(undo != MAP_FAILED);

	for (size_t i = 0; i < count; i++) {
		double start = fx_now();
		const char *verdict = "ok";
		int status;

		if (!selected(cases[i].name, argc, argv))
			continue;
		status = run_case(&cases[i]);
		if (status == FX_EXIT_SKIP) {
			verdict = "skip";
			skipped++;
		} else if (status) {
			verdict = "FAIL";
			failed++;
		} else {
			passed++;
		}
		printf("%-4s %s (%.1f s)\n", verdict, cases[i].name,
		       fx_now() - start);
	}
	if (failed)
		return EXIT_FAILURE;
	if (passed)
		return EXIT_SUCCESS;
	return skipped ? FX_EXIT_SKIP : usage(argv[0], cases, count);
}
