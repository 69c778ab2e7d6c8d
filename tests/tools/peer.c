/*
 * peer FD PATH
 *
 * Connects an inherited socket, so that the server takes this process for its client while the
 * parent does the talking. Prints the errno, or 0, and lives until standard input ends.
 */
#include <err.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

int main(int argc, char **argv) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};

    if (argc != 3)
        errx(EXIT_FAILURE, "usage: peer FD PATH");

    int fd = (int)strtol(argv[1], NULL, 10);

    snprintf(address.sun_path, sizeof(address.sun_path), "%s", argv[2]);

    int result = connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0 ? errno : 0;

    close(fd);
    printf("%d\n", result);
    fflush(stdout);
    while (getchar() != EOF)
        continue;
    return EXIT_SUCCESS;
}
