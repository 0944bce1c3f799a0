/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The userfaultfd monitor.  A thread that unmaps watched memory is held, with
 * whatever locks it has, until the event is read.  So the monitor thread never
 * allocates, and its lock is held only to copy.
 */
#include "util/unmap.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "util/log.h"
#include "util/thread.h"

#define PAGEMAP_PRESENT (1ULL << 63)
#define PAGEMAP_FILE_OR_SHARED (1ULL << 61)
#define SETTLE_TRIES 100

static struct {
	pthread_mutex_t users_lock;
	unsigned int users;
	pthread_t thread;
	int fd, pagemap, bell;
	size_t page;
	void *probe;

	pthread_mutex_t lock;
	uint64_t count;
	struct braid_range history[BRAID_UNMAP_HISTORY];
} monitor = {
	.users_lock = PTHREAD_MUTEX_INITIALIZER,
	.lock = PTHREAD_MUTEX_INITIALIZER,
	.fd = -1,
	.pagemap = -1,
	.bell = -1,
};

static struct braid_range range_of(const struct uffd_msg *msg)
{
	if (msg->event == UFFD_EVENT_REMAP)
		return (struct braid_range){ msg->arg.remap.from,
					     msg->arg.remap.from +
						     msg->arg.remap.len };
	return (struct braid_range){ msg->arg.remove.start,
				     msg->arg.remove.end };
}

static void *run(void *unused)
{
	struct pollfd fds[] = {
		{ .fd = monitor.fd, .events = POLLIN },
		{ .fd = monitor.bell, .events = POLLIN },
	};
	struct uffd_msg msg;

	while (poll(fds, count_of(fds), -1) < 0 || !fds[1].revents) {
		/* The read lets the caller go on, so it is inside the lock. */
		pthread_mutex_lock(&monitor.lock);
		if (read(monitor.fd, &msg, sizeof(msg)) == sizeof(msg))
			monitor.history[monitor.count++ % BRAID_UNMAP_HISTORY] =
				range_of(&msg);
		pthread_mutex_unlock(&monitor.lock);
	}
	braid_bell_clear(monitor.bell);

	/* Ending the thread frees memory, which must not wait for this reader.
	 */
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
static bool settle(void)
{
	struct uffdio_writeprotect request = {
		.range = { (uintptr_t)monitor.probe, monitor.page }
	};

	for (int i = 0; i < SETTLE_TRIES; i++) {
		if (!ioctl(monitor.fd, UFFDIO_WRITEPROTECT, &request))
			return true;
		if (errno != EAGAIN)
			break;
		sched_yield();
	}
	return false;
}

size_t braid_unmap_collect(uint64_t *seen,
			   struct braid_range lost[BRAID_UNMAP_HISTORY])
{
	bool sure = settle();
	size_t count = 0;

	pthread_mutex_lock(&monitor.lock);
	if (!sure || monitor.count - *seen > BRAID_UNMAP_HISTORY) {
		lost[count++] = (struct braid_range){ 0, UINTPTR_MAX };
		*seen = monitor.count;
	}
	while (*seen != monitor.count)
		lost[count++] =
			monitor.history[(*seen)++ % BRAID_UNMAP_HISTORY];
	pthread_mutex_unlock(&monitor.lock);
	return count;
}

static void close_descriptors(void)
{
	int *fds[] = { &monitor.fd, &monitor.pagemap, &monitor.bell };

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
	monitor.users = 0;
	pthread_mutex_init(&monitor.users_lock, NULL);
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
	monitor.bell = braid_bell_open();
	return monitor.pagemap >= 0 && monitor.bell >= 0 &&
	       braid_unmap_watch((struct braid_range){
		       (uintptr_t)monitor.probe,
		       (uintptr_t)monitor.probe + monitor.page }) &&
	       !braid_thread_start(&monitor.thread, "braid-unmap", run, NULL);
}

bool braid_unmap_open(uint64_t *seen)
{
	bool running;

	pthread_mutex_lock(&monitor.users_lock);
	running = monitor.users || start();
	if (running) {
		monitor.users++;
	} else {
		braid_info("userfaultfd cannot watch memory here: %s",
			   fi_strerror(errno));
		close_descriptors();
	}
	pthread_mutex_unlock(&monitor.users_lock);

	pthread_mutex_lock(&monitor.lock);
	*seen = monitor.count;
	pthread_mutex_unlock(&monitor.lock);
	return running;
}

void braid_unmap_close(void)
{
	pthread_mutex_lock(&monitor.users_lock);
	if (monitor.users && !--monitor.users) {
		braid_bell_ring(monitor.bell);
		pthread_join(monitor.thread, NULL);
		close_descriptors();
	}
	pthread_mutex_unlock(&monitor.users_lock);
}
