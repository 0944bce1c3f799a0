ACLOCAL_AMFLAGS = -I build-aux/m4

AM_CPPFLAGS = -D_GNU_SOURCE -I$(srcdir)/include $(FABRIC_CFLAGS)
AM_CFLAGS = -std=gnu11 -pthread $(WARN_CFLAGS)

bin_PROGRAMS =
noinst_PROGRAMS =
check_PROGRAMS =
noinst_LTLIBRARIES =
check_LTLIBRARIES =
CLEANFILES =
TESTS =
EXTRA_DIST = COPYING LICENSES README.md .clang-format .clang-tidy \
	autogen.sh debian docs scripts

dist_man_MANS = man/fi_braid.7 man/fi_braid_doctor.1 man/fi_ext_braid.3 \
	man/fi_braid_check.1 man/fi_braid_verbs.7

rdmaincludedir = $(includedir)/rdma
rdmainclude_HEADERS = include/rdma/fi_ext_braid.h

include prov/braid/Makefile.include
include prov/braid/tools/Makefile.include
include prov/braid/test/Makefile.include
include prov/braid/verbs/Makefile.include
include fabtests-ext/Makefile.include
include fabtests-ext/check/Makefile.include
include examples/Makefile.include
