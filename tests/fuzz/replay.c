/* Takes libFuzzer's place in an ordinary build: runs the target on each file that is named. */
#include "fuzz.h"

int main(int count, char **arguments)
{
    static uint8_t data[MIB];
    for (int i = 1; i < count; i++) {
        FILE *file = fopen(arguments[i], "rb");
        CHECK(file);
        size_t bytes = fread(data, 1, sizeof data, file);
        CHECK(feof(file));
        fclose(file);
        fprintf(stderr, "%s\n", arguments[i]);
        LLVMFuzzerTestOneInput(data, bytes);
    }
    printf("%d inputs\n", count - 1);
    return 0;
}
