/* What a peer receives when a file changes after sendfile has returned. */
#include <sys/sendfile.h>

#include "probe.h"

#define SIZE (32 * KIB)

static void try(const char *name, long cut, long appended) {
    int file = scratch_file(), server, client;
    fill_file(file, 0, SIZE, SIZE, 'A');
    tcp_pair(&server, &client);
    off_t offset = 0;
    EXPECT(sendfile(server, file, &offset, SIZE) == SIZE);

    MUST(ftruncate(file, cut));
    if (appended > 0)
        fill_file(file, cut, appended, appended, 'B');
    /* The last reference, so this deletes the file. */
    close(file);

    static unsigned char bytes[SIZE];
    long seen[256] = {0};
    EXPECT(receive_all(client, bytes, SIZE));
    for (long i = 0; i < SIZE; i++)
        seen[bytes[i]]++;
    printf("%-34s %8ld %8ld %8ld\n", name, seen['A'], seen[0], seen['B']);
    close(server);
    close(client);
}

int main(void) {
    printf("%-34s %8s %8s %8s\n", "bytes received after", "as sent", "zero", "new");
    try("delete", SIZE, 0);
    try("append 1000", SIZE, 1000);
    try("truncate to 10000", 10000, 0);
    try("truncate to 10000, append 1000", 10000, 1000);
    try("truncate to 8192, a page boundary", 8192, 0);
}
