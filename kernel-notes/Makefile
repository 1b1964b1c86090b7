# `make check` builds the probes, `make run` runs them all, `make run-NAME` runs one.
CFLAGS ?= -O2
STRICT := -std=gnu11 -D_GNU_SOURCE -pthread -Wall -Wextra -Werror
SHARED := probes/probe.c probes/ring.c
PROBES := $(basename $(notdir $(filter-out $(SHARED),$(wildcard probes/*.c))))

.PHONY: check run clean
# Probes that ran side by side would measure each other.
.NOTPARALLEL:

check: $(PROBES:%=build/%)

run: $(PROBES:%=run-%)

run-%: build/%
	$<

build/%: probes/%.c $(SHARED) $(SHARED:.c=.h)
	@mkdir -p build
	$(CC) $(STRICT) $(CFLAGS) -o $@ $< $(SHARED)

clean:
	rm -rf build
