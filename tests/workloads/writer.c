/* Writes 5 bytes to fd 1000 and 12 to fd 1001, and prints the address that they came from. */
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

int main(void) {
    static const char text[] = "hello, world";
    int null = open("/dev/null", O_WRONLY);

    if (dup2(null, 1000) < 0 || dup2(null, 1001) < 0 || write(1000, text, 5) != 5 ||
        write(1001, text, 12) != 12)
        return 1;
    printf("%p\n", (const void *)text);
    return 0;
}
