/* What Swift cannot import from pippin.h as it stands. */
#include <pippin.h>

/* Swift sees an array in a struct as a tuple. */
static inline const char *pippin_error_text(const pippin_error *err) { return err->message; }
