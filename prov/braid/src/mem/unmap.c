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

#include "util/thread.h"

#define PAGEMAP_PRESENT (1ULL << 63)
#define PAGEMAP_FILE_OR_SHARED (1ULL << 61)
#define AWAIT_TRIES 100

/* From Linux 5.11 and 5.13: the headers may be older than the kernel. */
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

atomic_bool braid_unmap_pending;

static struct {
	pthread_t thread;
	int fd, pagemap, signal_fd, news;
	atomic_int second;
	size_t page;
	bool knows_fork; /* forget_in_child() is installed */

	pthread_mutex_t lock;
	uint64_t count, seen;
	struct braid_unmap_event history[BRAID_UNMAP_HISTORY];
} monitor = {
	.lock = PTHREAD_MUTEX_INITIALIZER,
	.fd = -1,
	.second = -1,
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

/* The read lets the caller go on, so it is inside the lock. */
struct braid_unmap_event braid_unmap_read(int fd)
{
	struct braid_unmap_event event = { 0 };
	struct uffd_msg msg;

	pthread_mutex_lock(&monitor.lock);
	braid_unmap_pending = true;
	if (read(fd, &msg, sizeof(msg)) == sizeof(msg))
		monitor.history[monitor.count++ % BRAID_UNMAP_HISTORY] = event =
			event_of(&msg);
	pthread_mutex_unlock(&monitor.lock);
	braid_signal_set(monitor.news);
	return event;
}

static void *run(void *unused)
{
	struct pollfd fds[] = {
		{ .fd = monitor.fd, .events = POLLIN },
		{ .fd = monitor.signal_fd, .events = POLLIN },
	};

	while (poll(fds, count_of(fds), -1) < 0 || !fds[1].revents)
		braid_unmap_read(monitor.fd);
	braid_signal_clear(monitor.signal_fd);

	/* A thread's exit unmaps memory, which must not wait for a read. */
	close(monitor.fd);
	monitor.fd = -1;
	return NULL;
}

/* No page is ever write-protected, so this mode brings events and no faults. */
static bool watch(int fd, struct braid_range range)
{
	struct uffdio_register request = {
		.range = { range.start, range.end - range.start },
		.mode = UFFDIO_REGISTER_MODE_WP,
	};

	return !ioctl(fd, UFFDIO_REGISTER, &request);
}

/* The kernel would also end another monitor's watch, on which ours fails. */
static void unwatch(int fd, struct braid_range range)
{
	struct uffdio_range request = { range.start, range.end - range.start };

	if (watch(fd, range))
		ioctl(fd, UFFDIO_UNREGISTER, &request);
}

bool braid_unmap_watch(struct braid_range range)
{
	return watch(monitor.fd, range);
}

void braid_unmap_unwatch(struct braid_range range)
{
	unwatch(monitor.fd, range);
}

bool braid_unmap_watch_second(struct braid_range range)
{
	unwatch(monitor.fd, range);
	return watch(monitor.second, range);
}

void braid_unmap_unwatch_second(struct braid_range range)
{
	unwatch(monitor.second, range);
}

/*
 * UFFDIO_CONTINUE does nothing to anonymous memory, but its error describes the
 * range: EAGAIN while any event is unread, ENOENT unless the range lies in one
 * watched mapping, and EINVAL if that mapping is anonymous.
 */
static int query(struct braid_range range)
{
	struct uffdio_continue request = {
		.range = { range.start, braid_range_len(range) }
	};
	int second =
		atomic_load_explicit(&monitor.second, memory_order_relaxed);

	if (second >= 0 && ioctl(second, UFFDIO_CONTINUE, &request) &&
	    errno == EAGAIN)
		return EAGAIN;
	return ioctl(monitor.fd, UFFDIO_CONTINUE, &request) ? errno : 0;
}

bool braid_unmap_intact(struct braid_range range)
{
	return query(range) == EINVAL;
}

bool braid_unmap_all_intact(struct braid_range range, uintptr_t *seam)
{
	size_t pages = braid_range_len(range) / monitor.page;
	int answer = query(range);
	uintptr_t middle;

	for (int i = 0; answer == EAGAIN && i < AWAIT_TRIES; i++) {
		sched_yield();
		answer = query(range);
	}
	if (answer != ENOENT || pages == 1)
		return answer == EINVAL;
	if (*seam <= range.start || *seam >= range.end)
		*seam = range.start + pages / 2 * monitor.page;
	middle = *seam;
	return braid_unmap_all_intact(
		       (struct braid_range){ range.start, middle }, seam) &&
	       braid_unmap_all_intact((struct braid_range){ middle, range.end },
				      seam);
}

bool braid_unmap_is_mapping(struct braid_range range)
{
	struct braid_range lower = { range.start - monitor.page, range.end };
	struct braid_range higher = { range.start, range.end + monitor.page };

	return query(range) == EINVAL && query(lower) == ENOENT &&
	       query(higher) == ENOENT;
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

size_t braid_unmap_collect(struct braid_unmap_event events[BRAID_UNMAP_HISTORY])
{
	size_t count = 0;

	pthread_mutex_lock(&monitor.lock);
	braid_unmap_pending = false;
	if (monitor.count - monitor.seen > BRAID_UNMAP_HISTORY) {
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

void braid_unmap_close_second(void)
{
	int fd = atomic_exchange(&monitor.second, -1);

	if (fd >= 0)
		close(fd);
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
	braid_unmap_close_second();
	pthread_mutex_init(&monitor.lock, NULL);
}

/* A kernel that lacks UFFDIO_CONTINUE would call every range intact. */
static bool kernel_answers_queries(void)
{
	void *page = mmap(NULL, monitor.page, PROT_READ | PROT_WRITE,
			  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct braid_range range = { (uintptr_t)page,
				     (uintptr_t)page + monitor.page };
	struct uffdio_range whole = { range.start, monitor.page };
	bool answers;

	if (page == MAP_FAILED)
		return false;
	answers = query(range) == ENOENT && braid_unmap_watch(range) &&
		  query(range) == EINVAL;

	/* No thread reads events yet, so munmap() must not make one. */
	if (!ioctl(monitor.fd, UFFDIO_UNREGISTER, &whole))
		munmap(page, monitor.page);
	return answers;
}

static int open_userfaultfd(int *fd, struct braid_error *error)
{
	struct uffdio_api api = {
		.api = UFFD_API,
		.features = UFFD_FEATURE_EVENT_UNMAP |
			    UFFD_FEATURE_EVENT_REMOVE |
			    UFFD_FEATURE_EVENT_REMAP,
	};

	*fd = (int)syscall(SYS_userfaultfd,
			   O_CLOEXEC | O_NONBLOCK | UFFD_USER_MODE_ONLY);
	if (*fd < 0 && errno != EINVAL)
		return braid_error_set(
			error, errno,
			"userfaultfd(2) fails (%s), as under a container's seccomp profile or without CONFIG_USERFAULTFD",
			fi_strerror(errno));
	if (*fd < 0 || ioctl(*fd, UFFDIO_API, &api) ||
	    (fd == &monitor.fd && !kernel_answers_queries()))
		return braid_error_set(
			error, FI_ENOSYS,
			"this kernel's userfaultfd(2) lacks write protection or UFFDIO_CONTINUE, which Linux 5.13 has on x86-64");
	return 0;
}

int braid_unmap_open_second(struct braid_error *error)
{
	int fd, ret = open_userfaultfd(&fd, error);

	monitor.second = fd;
	if (ret)
		braid_unmap_close_second();
	return ret ? ret : fd;
}

static int start(struct braid_error *error)
{
	monitor.page = (size_t)sysconf(_SC_PAGESIZE);
	if (open_userfaultfd(&monitor.fd, error))
		return -error->code;
	monitor.pagemap = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
	if (monitor.pagemap < 0)
		return braid_error_set(error, errno,
				       "cannot open /proc/self/pagemap: %s",
				       fi_strerror(errno));
	if (!monitor.knows_fork)
		monitor.knows_fork =
			!pthread_atfork(NULL, NULL, forget_in_child);
	monitor.signal_fd = braid_signal_open();
	monitor.news = braid_signal_open();
	monitor.seen = monitor.count;
	if (!monitor.knows_fork || monitor.signal_fd < 0 || monitor.news < 0 ||
	    braid_thread_start(&monitor.thread, "braid-unmap", run, NULL))
		return braid_error_set(
			error, FI_ENOMEM,
			"cannot start the thread that reads userfaultfd(2)");
	return 0;
}

int braid_unmap_open(struct braid_error *error)
{
	int ret = start(error);

	if (ret)
		close_descriptors();
	return ret ? ret : monitor.news;
}

void braid_unmap_close(void)
{
	if (monitor.signal_fd < 0)
		return;
	braid_signal_set(monitor.signal_fd);
	pthread_join(monitor.thread, NULL);
	close_descriptors();
}
