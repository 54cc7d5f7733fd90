/* `sluice serve` is an executable of its own, so that the other commands carry none of its
 * libraries. */
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "options.h"

static const char server_name[] = "sluice-server";

static outcome become_server(char **arguments) {
    char path[PATH_MAX + sizeof server_name] = "";
    if (readlink("/proc/self/exe", path, PATH_MAX) < 0) {
        return FAIL(OUTCOME_FAILED, "cannot find %s, as /proc/self/exe cannot be read: %s",
                    server_name, strerror(errno));
    }
    memcpy(strrchr(path, '/') + 1, server_name, sizeof server_name);
    arguments[0] = path;
    execv(path, arguments);
    if (errno == ENOENT) {
        return FAIL(
            OUTCOME_FAILED,
            "there is no %s: the server is built only where libmicrohttpd and Jansson are\n"
            "install them (apt-get install libmicrohttpd-dev libjansson-dev), then build or "
            "install Sluice again",
            path);
    }
    return FAIL(OUTCOME_FAILED, "cannot run %s: %s", path, strerror(errno));
}

const command serve_command = {
    .name = "serve",
    .synopsis = " FOLDER [--host 127.0.0.1] [--port 8000]",
    .summary = "Serves a folder of models over HTTP.",
    .examples = "  sluice serve models --memory 512M\n",
    .hand_over = become_server,
};
