/* The entry points that Python calls in a host build. */
#include "frame.h"

#if defined(_WIN32)
#define EXPORT __declspec(dllexport)
#else
#define EXPORT __attribute__((visibility("default")))
#endif

EXPORT int host_bytes(void) { return (int)sizeof(firmware); }

EXPORT void host_init(firmware *f) { firmware_init(f); }

EXPORT void host_set_controls(firmware *f, int is_high) { firmware_set_controls(f, is_high); }

/* A frame's inputs follow one another in `inputs`, and so do its outputs in `outputs`.
 * Unless `watched` is null, it gets the network's own outputs likewise. */
EXPORT void host_run(firmware *f, int width, int frames, const char *inputs, char *outputs, char *watched)
{
    firmware_set_width(f, width);
    for (int frame = 0; frame < frames; frame++) {
        for (int port = 0; port < INPUT_COUNT; inputs += input_bytes(width, port++)) {
            __builtin_memcpy(firmware_input(f, port), inputs, (unsigned)input_bytes(width, port));
        }
        firmware_step(f);
        for (int port = 0; port < OUTPUT_COUNT; outputs += output_bytes(width, port++)) {
            __builtin_memcpy(outputs, firmware_output(f, port), (unsigned)output_bytes(width, port));
        }
        for (int port = 0; watched && port < WATCHED_COUNT; watched += watched_bytes(width, port++)) {
            __builtin_memcpy(watched, firmware_watched(f, port), (unsigned)watched_bytes(width, port));
        }
    }
}
