/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Makes a subject's own threads take turns with the main thread, which alone
 * may call these functions.  Left to race, they would cut a window into pieces
 * by chance, and their timers would fire as often as the emulator is slow.
 */
#ifndef FX_THREADS_H
#define FX_THREADS_H

#include <stdbool.h>

/* While threads are held, none returns from poll() or usleep() out of turn. */
void threads_hold(bool hold);

/* Call when callgrind starts, since that makes a waiting thread count again. */
void threads_counting(void);

/*
 * Runs each held thread that has a ready descriptor until it waits again, in
 * the order of their creation, and calls settle() after each.
 */
void threads_take_turns(void (*settle)(void));

#endif /* FX_THREADS_H */
