/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The userfaultfd monitor.  A thread that unmaps watched memory is held, with
 * whatever locks it has, until the event is read.  So the monitor thread never
 * allocates, and its lock is held only to copy.
 */
#include "mem/unmap.h"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "util/log.h"
#include "util/thread.h"

#define PAGEMAP_PRESENT (1ULL << 63)
#define PAGEMAP_FILE_OR_SHARED (1ULL << 61)
#define AWAIT_TRIES 100

/* From Linux 5.7, 5.11 and 5.13: the headers may be older than the kernel. */
#ifndef UFFDIO_WRITEPROTECT
struct uffdio_writeprotect {
	struct uffdio_range range;
	__u64 mode;
};
#define UFFDIO_WRITEPROTECT _IOWR(UFFDIO, 6, struct uffdio_writeprotect)
#endif
#ifndef UFFD_USER_MODE_ONLY
#define UFFD_USER_MODE_ONLY 1
#endif
#ifndef UFFDIO_CONTINUE
struct uffdio_continue {
	struct uffdio_range range;
	__u64 mode;
	__s64 mapped;
};
#define UFFDIO_CONTINUE _IOWR(UFFDIO, 7, struct uffdio_continue)
#endif

static struct {
	pthread_t thread;
	int fd, pagemap, signal_fd, news;
	size_t page;
	void *probe;

	pthread_mutex_t lock;
	uint64_t count, seen;
	struct braid_unmap_event history[BRAID_UNMAP_HISTORY];
} monitor = {
	.lock = PTHREAD_MUTEX_INITIALIZER,
	.fd = -1,
	.pagemap = -1,
	.signal_fd = -1,
	.news = -1,
};

static struct braid_unmap_event event_of(const struct uffd_msg *msg)
{
	uint64_t from = msg->arg.remap.from, to = msg->arg.remap.to;

	if (msg->event == UFFD_EVENT_REMAP)
		return (struct braid_unmap_event){
			{ from, from + msg->arg.remap.len },
			{ to, to + msg->arg.remap.len }
		};
	return (struct braid_unmap_event){ .lost = { msg->arg.remove.start,
						     msg->arg.remove.end } };
}

static void *run(void *unused)
{
	struct pollfd fds[] = {
		{ .fd = monitor.fd, .events = POLLIN },
		{ .fd = monitor.signal_fd, .events = POLLIN },
	};
	struct uffd_msg msg;

	while (poll(fds, count_of(fds), -1) < 0 || !fds[1].revents) {
		/* The read lets the caller go on, so it is inside the lock. */
		pthread_mutex_lock(&monitor.lock);
		if (read(monitor.fd, &msg, sizeof(msg)) == sizeof(msg))
			monitor.history[monitor.count++ % BRAID_UNMAP_HISTORY] =
				event_of(&msg);
		pthread_mutex_unlock(&monitor.lock);
		braid_signal_set(monitor.news);
	}
	braid_signal_clear(monitor.signal_fd);

	/* A thread's exit unmaps memory, which must not wait for a read. */
	close(monitor.fd);
	monitor.fd = -1;
	return NULL;
}

/* No page is ever write-protected, so this mode brings events and no faults. */
bool braid_unmap_watch(struct braid_range range)
{
	struct uffdio_register request = {
		.range = { range.start, range.end - range.start },
		.mode = UFFDIO_REGISTER_MODE_WP,
	};

	return !ioctl(monitor.fd, UFFDIO_REGISTER, &request);
}

/* The kernel would also end another monitor's watch, on which ours fails. */
void braid_unmap_unwatch(struct braid_range range)
{
	struct uffdio_range request = { range.start, range.end - range.start };

	if (braid_unmap_watch(range))
		ioctl(monitor.fd, UFFDIO_UNREGISTER, &request);
}

/*
 * Only a watched, anonymous mapping finds this request invalid.  It is refused
 * otherwise for a range that is not watched or is not within one mapping.
 */
bool braid_unmap_anonymous(struct braid_range range)
{
	size_t pages = (range.end - range.start) / monitor.page;
	uintptr_t middle = range.start + pages / 2 * monitor.page;
	struct uffdio_continue request = {
		.range = { range.start, range.end - range.start }
	};

	if (!ioctl(monitor.fd, UFFDIO_CONTINUE, &request))
		return false;
	if (errno != ENOENT || pages == 1)
		return errno == EINVAL;
	return braid_unmap_anonymous(
		       (struct braid_range){ range.start, middle }) &&
	       braid_unmap_anonymous((struct braid_range){ middle, range.end });
}

/* Files and shared memory lose pages to truncation, and to other processes. */
bool braid_unmap_private(struct braid_range range)
{
	uint64_t entries[512];

	for (size_t page = range.start / monitor.page;
	     page < range.end / monitor.page;) {
		size_t count = braid_min(count_of(entries),
					 range.end / monitor.page - page);
		size_t size = count * sizeof(entries[0]);

		if (pread(monitor.pagemap, entries, size,
			  (off_t)(page * sizeof(entries[0]))) != (ssize_t)size)
			return false;
		for (size_t i = 0; i < count; i++)
			if ((entries[i] &
			     (PAGEMAP_PRESENT | PAGEMAP_FILE_OR_SHARED)) !=
			    PAGEMAP_PRESENT)
				return false;
		page += count;
	}
	return true;
}

/*
 * The kernel frees an address before it reports that, so another thread can
 * map and use it first.  For just that time, this request gives EAGAIN.
 */
static bool await_reports(void)
{
	struct uffdio_writeprotect request = {
		.range = { (uintptr_t)monitor.probe, monitor.page }
	};

	for (int i = 0; i < AWAIT_TRIES; i++) {
		if (!ioctl(monitor.fd, UFFDIO_WRITEPROTECT, &request))
			return true;
		if (errno != EAGAIN)
			break;
		sched_yield();
	}
	return false;
}

size_t braid_unmap_collect(struct braid_unmap_event events[BRAID_UNMAP_HISTORY],
			   bool exact)
{
	bool sure = !exact || await_reports();
	size_t count = 0;

	pthread_mutex_lock(&monitor.lock);
	if (!sure || monitor.count - monitor.seen > BRAID_UNMAP_HISTORY) {
		events[count++] =
			(struct braid_unmap_event){ .lost = { 0,
							      UINTPTR_MAX } };
		monitor.seen = monitor.count;
	}
	while (monitor.seen != monitor.count)
		events[count++] =
			monitor.history[monitor.seen++ % BRAID_UNMAP_HISTORY];
	pthread_mutex_unlock(&monitor.lock);
	return count;
}

static void close_descriptors(void)
{
	int *fds[] = { &monitor.fd, &monitor.pagemap, &monitor.signal_fd,
		       &monitor.news };

	for (size_t i = 0; i < count_of(fds); i++) {
		if (*fds[i] >= 0)
			close(*fds[i]);
		*fds[i] = -1;
	}
}

/*
 * A child has no monitor thread.  Its copy of the descriptor would also keep
 * the parent's memory watched, and its unmapping blocked, after a close.
 */
static void forget_in_child(void)
{
	close_descriptors();

	pthread_mutex_init(&monitor.lock, NULL);
}

static bool start(void)
{
	struct uffdio_api api = {
		.api = UFFD_API,
		.features = UFFD_FEATURE_EVENT_UNMAP |
			    UFFD_FEATURE_EVENT_REMOVE |
			    UFFD_FEATURE_EVENT_REMAP,
	};

	if (!monitor.probe) {
		void *page;

		monitor.page = (size_t)sysconf(_SC_PAGESIZE);
		page = mmap(NULL, monitor.page, PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
		if (page == MAP_FAILED ||
		    pthread_atfork(NULL, NULL, forget_in_child))
			return false;
		monitor.probe = page;
	}
	monitor.fd = (int)syscall(SYS_userfaultfd,
				  O_CLOEXEC | O_NONBLOCK | UFFD_USER_MODE_ONLY);
	if (monitor.fd < 0 || ioctl(monitor.fd, UFFDIO_API, &api))
		return false;
	monitor.pagemap = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
	monitor.signal_fd = braid_signal_open();
	monitor.news = braid_signal_open();
	monitor.seen = monitor.count;
	return monitor.pagemap >= 0 && monitor.signal_fd >= 0 &&
	       monitor.news >= 0 &&
	       braid_unmap_watch((struct braid_range){
		       (uintptr_t)monitor.probe,
		       (uintptr_t)monitor.probe + monitor.page }) &&
	       !braid_thread_start(&monitor.thread, "braid-unmap", run, NULL);
}

int braid_unmap_open(void)
{
	if (!start()) {
		braid_info("userfaultfd cannot watch memory here: %s",
			   fi_strerror(errno));
		close_descriptors();
	}
	return monitor.news;
}

void braid_unmap_close(void)
{
	if (monitor.signal_fd < 0)
		return;
	braid_signal_set(monitor.signal_fd);
	pthread_join(monitor.thread, NULL);
	close_descriptors();
}
