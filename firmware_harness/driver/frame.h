/* One view of either kind of library, a frame loop or a bare network, for the drivers. `ports.h` is generated. */
#ifndef FRAME_H
#define FRAME_H

#include "ports.h"

#if HAS_FRAME_LOOP
#include "stapes.h"

typedef struct {
    stapes_state state;
    PCM_TYPE input[STAPES_HOP], output[STAPES_HOP];
} firmware;

static inline void firmware_init(firmware *f) { stapes_init(&f->state); }
static inline void firmware_set_width(firmware *f, int width) { stapes_set_width(&f->state, (stapes_width)width); }
static inline void firmware_step(firmware *f) { ENTRY(&f->state, f->input, f->output); }
static inline void *firmware_input(firmware *f, int index) { return (void)index, f->input; }
static inline const void *firmware_output(firmware *f, int index) { return (void)index, f->output; }
static inline stapes_network *firmware_network(firmware *f) { return &f->state.network; }
#else
#include "stapes_network.h"

typedef stapes_network firmware;

static inline void firmware_init(firmware *f) { stapes_network_init(f); }
static inline void firmware_set_width(firmware *f, int width) { stapes_network_set_width(f, (stapes_width)width); }
static inline void firmware_step(firmware *f) { ENTRY(f); }
static inline void *firmware_input(firmware *f, int index) { return stapes_network_input(f, index); }
static inline const void *firmware_output(firmware *f, int index) { return stapes_network_output(f, index); }
static inline stapes_network *firmware_network(firmware *f) { return f; }
#endif

#if HAS_GATES
static inline void firmware_set_worst_case(firmware *f, int is_set) { stapes_network_set_worst_case(firmware_network(f), is_set); }
#else
static inline void firmware_set_worst_case(firmware *f, int is_set) { (void)f, (void)is_set; }
#endif

#endif
