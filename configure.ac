AC_PREREQ([2.69])
AC_INIT([braid], [0.1.0])
AC_CONFIG_SRCDIR([include/rdma/fi_ext_braid.h])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIRS([build-aux/m4])
AM_INIT_AUTOMAKE([1.14 foreign subdir-objects dist-xz no-dist-gzip tar-ustar -Wall])
AM_SILENT_RULES([yes])

AC_PROG_CC
AM_PROG_AR
LT_INIT([disable-static])
PKG_PROG_PKG_CONFIG

dnl BRAID_NEED(prefix, module, Debian package)
AC_DEFUN([BRAID_NEED], [PKG_CHECK_MODULES([$1], [$2], [],
	[AC_MSG_ERROR([$2 was not found by pkg-config (Debian package: $3)])])])
BRAID_NEED([FABRIC], [libfabric >= 1.17], [libfabric-dev])
BRAID_NEED([VERBS], [libibverbs >= 1.14], [libibverbs-dev])
BRAID_NEED([RDMACM], [librdmacm >= 1.2], [librdmacm-dev])

PKG_CHECK_MODULES([CMOCKA], [cmocka], [have_cmocka=yes], [have_cmocka=no
	AC_MSG_WARN([cmocka was not found (Debian package: libcmocka-dev): no unit tests])])
AM_CONDITIONAL([HAVE_CMOCKA], [test "$have_cmocka" = yes])

AC_CHECK_HEADER([valgrind/callgrind.h], [have_callgrind=yes], [have_callgrind=no
	AC_MSG_WARN([callgrind.h was not found (Debian package: valgrind): no instruction benchmark])])
AM_CONDITIONAL([HAVE_CALLGRIND], [test "$have_callgrind" = yes])

AC_CHECK_FUNC([mallinfo2], [], [AC_DEFINE([mallinfo2], [mallinfo],
	[The tests watch the heap; before glibc 2.33 its counts are of type int.])])

AC_CHECK_PROGS([MPICC], [mpicc])
AM_CONDITIONAL([HAVE_MPI], [test -n "$MPICC"])

WARN_CFLAGS="-Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes"
WARN_CFLAGS="$WARN_CFLAGS -Wformat=2 -Wundef -Wvla -Wno-unused-parameter"
AC_ARG_ENABLE([werror],
	[AS_HELP_STRING([--enable-werror], [treat compiler warnings as errors])])
AS_IF([test "$enable_werror" = yes], [WARN_CFLAGS="$WARN_CFLAGS -Werror"])
AC_SUBST([WARN_CFLAGS])

AC_ARG_ENABLE([debug],
	[AS_HELP_STRING([--enable-debug], [check invariants, and trace at FI_LOG_LEVEL=debug])])
AS_IF([test "$enable_debug" = yes], [AC_DEFINE([BRAID_DEBUG], [1])])

AC_SEARCH_LIBS([dlopen], [dl])

AC_CONFIG_FILES([Makefile])
AC_OUTPUT
